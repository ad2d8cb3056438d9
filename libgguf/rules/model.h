/* Rules for a model against its architecture. */
RULE(MISSING_KEY, "missing-key", ERROR, "A key that llama.cpp needs for this architecture or tokenizer is not there.",
     "Convert the model again with a current converter, or add the key.")
RULE(KEY_TYPE, "key-type", ERROR, "A key has another type than llama.cpp reads it as. It takes no i32 for a u32.",
     "Set the key again, with the type that the message names.")
RULE(ARRAY_LENGTH, "array-length", ERROR,
     "An array does not have an item for each layer, token or section, or the merges are empty.",
     "Convert the model again. After removing layers or adding tokens, change every array that counts them.")
RULE(BAD_HYPERPARAMETER, "bad-hyperparameter", ERROR,
     "A hyperparameter is out of range, or contradicts another, so that llama.cpp refuses the model or aborts.",
     "Set the key to the value in the original model's configuration.")
RULE(MISSING_TENSOR, "missing-tensor", ERROR,
     "A tensor that the architecture needs, or half of an adapter's pair, is not there.",
     "Convert the model again from a whole checkpoint. If layers were removed, lower block_count.")
RULE(EXTRA_TENSOR, "extra-tensor", ERROR,
     "The architecture or the adapter has no use for a tensor, and llama.cpp refuses a file with tensors left over.",
     "Check block_count, expert_count and the architecture's name, or remove the tensor.")
RULE(TENSOR_SHAPE, "tensor-shape", ERROR,
     "A tensor's shape is not the one that the hyperparameters give, or the halves of an adapter's pair disagree.",
     "Mend the key that the message names. If the tensor is in a shard, check that the shard is this model's.")
RULE(TENSOR_TYPE, "tensor-type", ERROR,
     "A norm, a bias or the like is not F32, or a matrix holds integers. llama.cpp aborts on either on the CPU.",
     "Convert the model again with a current converter.")
RULE(BASE_MISMATCH, "base-mismatch", ERROR,
     "A projector or an adapter was made for another model than the one given with --base, so llama.cpp refuses the "
     "pair or misreads it.",
     "Use the file that was converted from the same checkpoint as the model, or from a fine-tune of it.")
RULE(UNAPPLIED_PAIR, "unapplied-pair", WARNING,
     "An adapter changes a matrix that llama.cpp cannot adapt, in the model given with --base. It loads, and "
     "computes something else.",
     "Merge the adapter into the model, with --lora.")
RULE(VOCABULARY_SIZE, "vocabulary-size", ERROR, "The embedding or the output does not have one row for each token.",
     "Resize the embedding after adding tokens, or pad the token list to its length, and convert again.")
RULE(SPECIAL_TOKEN, "special-token", ERROR,
     "The id of a special token is past the end of the vocabulary. llama.cpp loads the model with another token in its "
     "place, so that text may start wrongly or never end.",
     "Set the key to the token's id.")
RULE(DUPLICATE_TOKEN, "duplicate-token", ERROR, "Two tokens have the same text, on which llama.cpp aborts.",
     "Give one of them another text in the tokenizer, and convert again.")
RULE(MODEL_NAME, "model-name", ERROR,
     "The model's name holds phi3 or phi-3, so llama.cpp looks up Phi-3's special tokens, and fails without them.",
     "Set general.name to another, such as one with a space before the 3.")
RULE(TOKENIZER_KIND, "tokenizer-kind", ERROR,
     "The tokens are spelt for another kind of tokenizer than the model declares, so llama.cpp fails on a prompt or "
     "turns it into the wrong tokens.",
     "Convert the model again, or set tokenizer.ggml.model: llama is SentencePiece, and gpt2 is byte-level BPE.")
RULE(CHAT_TEMPLATE, "chat-template", ERROR,
     "The chat template is not Jinja that llama.cpp can parse, so its chat programs and its server stop.",
     "Mend the template at the place that the message names, and store it with ggufkit edit.")
RULE(NAMED_TEMPLATE, "named-template", WARNING,
     "A further chat template, such as the one for tool use, does not parse. llama.cpp runs the model without it.",
     "Mend the template at the place that the message names, and store it with ggufkit edit.")
RULE(CHAT_MARKER, "chat-marker", WARNING,
     "A marker in a chat template is typed as an ordinary token. llama.cpp cuts it into pieces, so that prompts "
     "probably "
     "differ from those of training.",
     "Convert the model again, or set the token's item of tokenizer.ggml.token_type to 3, for a control token.")
RULE(MISSING_BYTES, "missing-bytes", WARNING,
     "The vocabulary cannot spell some bytes of ordinary text. llama.cpp drops them from a prompt, or fails on it.",
     "Convert the model again. If the original tokenizer lacks them too, keep such text out of prompts.")
RULE(STRAY_MERGE, "stray-merge", WARNING,
     "A merge does not make a token of the vocabulary, so llama.cpp may turn text into the wrong tokens or drop some.",
     "Convert the model again. After removing tokens, remove the merges that make them.")
RULE(UNKNOWN_TOKENIZER, "unknown-tokenizer", WARNING,
     "The tokenizer or pre-tokenizer is not one of those in llama.cpp at commit f5e6915, which refuses the model.",
     "Use a llama.cpp as new as the converter, or mend the name.")
RULE(UNKNOWN_PROJECTOR, "unknown-projector", WARNING,
     "A projector's type is not one of those in llama.cpp at commit f5e6915, which refuses the file. Its tensors are "
     "not checked.",
     "Use a llama.cpp as new as the converter, or mend the name.")
RULE(IMAGE_MARKER, "image-marker", WARNING,
     "The model given with --base lacks the token that marks an image for this type of projector. llama.cpp loads the "
     "pair, but they are probably of different families.",
     "Use the projector that was converted from the same checkpoint as the model.")
RULE(MISSING_PRE_TOKENIZER, "missing-pre-tokenizer", WARNING,
     "A BPE vocabulary does not say how text is split first. llama.cpp guesses, which may give the wrong tokens.",
     "Convert the model again with a current converter, or set tokenizer.ggml.pre.")
RULE(TOKENIZER_ARRAY, "tokenizer-array", WARNING,
     "The scores or the token types are more than the tokens. llama.cpp ignores the rest.", "Convert the model again.")
RULE(SLIDING_PATTERN, "sliding-pattern", WARNING,
     "A model that mixes sliding and full attention has only sliding layers. Current llama.cpp runs it, but "
     "build 9222 aborts.",
     "Set attention.sliding_window_pattern to a period from 2 to the number of layers, or keep more layers.")
RULE(MISSPELT_ARCHITECTURE, "misspelt-architecture", ERROR,
     "llama.cpp has no such architecture, and the name is nearly that of one that it has, or the keys are that one's.",
     "Set general.architecture, and the start of each of its keys, to the name in the message.")
RULE(UNKNOWN_ARCHITECTURE, "unknown-architecture", NOTE,
     "ggufkit does not know this architecture's tensors, so only the general rules apply.",
     "If it is for a newer llama.cpp, check the rest with --load.")
RULE(NOT_A_MODEL, "not-a-model", NOTE,
     "The file is a projector, an adapter, a control vector, an importance matrix or a bare vocabulary, so the rules "
     "for a model's tensors do not apply.",
     "Nothing needs to be done, unless it was meant to be a whole model.")
RULE(IGNORED_TENSOR, "ignored-tensor", NOTE,
     "An adapter holds a norm, or a projector holds a tensor that its type has no use for. llama.cpp passes over it.",
     "If training changed the norms, merge the adapter into its base model before converting.")
RULE(UNCHECKED_LAYERS, "unchecked-layers", NOTE,
     "A model of an unknown architecture has multi-token-prediction layers, whose tensors are not checked.",
     "Nothing needs to be done.")
