/* Rules for the GGUF container. */
RULE(NOT_GGUF, "not-gguf", ERROR, "The file is empty, or of another format.",
     "Download the model itself, or convert the checkpoint to GGUF.")
RULE(VERSION, "version", ERROR, "The GGUF version is neither 2 nor 3.", "Convert the original checkpoint again.")
RULE(BIG_ENDIAN, "big-endian", ERROR, "The file was written for a big-endian machine.",
     "Use the little-endian file of this model.")
RULE(TRUNCATED, "truncated", ERROR, "The file ends before its header or its data does.",
     "Finish the download or the copy, and see that the disk is not full.")
RULE(DAMAGED_HEADER, "damaged-header", ERROR, "The header holds a length, a type or a name that cannot be read.",
     "Download or convert the model again.")
RULE(DAMAGED_GZIP, "damaged-gzip", ERROR, "The file is compressed with gzip, and that data is corrupt or cut short.",
     "Download or compress the model again.")
RULE(HEADER_LIMIT, "header-limit", ERROR, "The header is larger than ggufkit reads, which usually means damage.",
     "Download or convert the model again.")
RULE(DUPLICATE_KEY, "duplicate-key", ERROR, "A key appears more than once.",
     "Mend the program that wrote the file, and write it again.")
RULE(DUPLICATE_TENSOR, "duplicate-tensor", ERROR, "Two tensors have one name, in one file or in two shards.",
     "Mend the program that wrote the file, and write it again.")
RULE(EMPTY_KEY, "empty-key", ERROR, "A key has no name, on which ggml aborts.", "Remove the key.")
RULE(NESTED_ARRAY, "nested-array", ERROR, "An array holds arrays, which GGUF allows and ggml refuses.",
     "Remove the key, or store its value as a flat array or a string.")
RULE(INVALID_UTF8, "invalid-utf8", WARNING, "A name or a string is not UTF-8.",
     "llama.cpp loads the file, but stricter readers may not: mend the text at its source.")
RULE(LONG_NAME, "long-name", ERROR,
     "In a file for llama.cpp, a tensor's name has more than the 63 bytes that ggml holds.",
     "Give the tensor a shorter name.")
RULE(MANY_DIMENSIONS, "many-dimensions", ERROR,
     "In a file for llama.cpp, a tensor has more than the 4 dimensions that ggml holds.",
     "Convert the model again with a current converter.")
RULE(SHAPE, "shape", ERROR, "A tensor is too large for any file.", "Download or convert the model again.")
RULE(ROW_LENGTH, "row-length", ERROR, "A tensor's rows are not whole blocks of its type.",
     "Quantize the tensor to a type whose block divides its row length.")
RULE(UNKNOWN_TYPE, "unknown-type", ERROR, "A tensor's type is not one of ggml's, as far as this release knows.",
     "If the file is for a fork or a newer build of llama.cpp, use that; otherwise download it again.")
RULE(REMOVED_TYPE, "removed-type", ERROR, "A tensor has a type that ggml has removed.",
     "Quantize the original again. llama.cpp now repacks Q4_0 and IQ4_NL as it loads them.")
RULE(ACTIVATION_TYPE, "activation-type", ERROR, "A tensor is Q8_1 or Q8_K, which ggml uses only for activations.",
     "Quantize the original to Q8_0.")
RULE(RECENT_TYPE, "recent-type", NOTE, "A tensor has a type that llama.cpp build 9222 lacks.",
     "Run the model with a newer build.")
RULE(ALIGNMENT, "alignment", ERROR, "general.alignment is not a u32, or not a power of two.",
     "Write the model again with an alignment of 32.")
RULE(SMALL_ALIGNMENT, "small-alignment", WARNING, "general.alignment is under the 32 bytes that ggml gives tensors.",
     "Write the model again with an alignment of 32.")
RULE(UNMAPPABLE, "unmappable", ERROR, "The data does not start at a multiple of 32 bytes, so a mapped load aborts.",
     "Write the model again with an alignment of 32, or load it with --load-mode none.")
RULE(OFFSET, "offset", ERROR, "A tensor's offset is no multiple of the alignment, or is impossible.",
     "Write the model again. llama-quantize does this to a model whose alignment is not 32.")
RULE(OVERLAP, "overlap", ERROR, "Two tensors share bytes of the file.", "Download or convert the model again.")
RULE(GAP, "gap", ERROR, "Bytes that are no padding lie before a tensor, which GGUF allows and ggml refuses.",
     "Write the model again, with each tensor straight after the padding of the last.")
RULE(ORDER, "order", ERROR, "The data is in another order than the table, which GGUF allows and ggml refuses.",
     "Write the model again, with the data in the order of the table.")
RULE(TRAILING_BYTES, "trailing-bytes", WARNING, "The file goes on after its last tensor and that tensor's padding.",
     "llama.cpp ignores them, but a download that was resumed wrongly looks so: compare the file's checksum.")
RULE(MISSING_PADDING, "missing-padding", WARNING, "The last tensor lacks its padding.",
     "llama.cpp runs the model, but tools that read the file whole refuse it: append the zeros.")
RULE(SHARD_MISSING, "shard-missing", ERROR, "A shard of the model is not there.",
     "Put every shard in one folder, under its original name.")
RULE(SHARD_NAME, "shard-name", ERROR, "A shard's name does not end in its number and the count of shards.",
     "Give the file its original name.")
RULE(SHARD_KEYS, "shard-keys", ERROR, "A split key is missing, out of range, or of a type that llama.cpp refuses.",
     "Split the model again.")
RULE(SHARD_MISMATCH, "shard-mismatch", ERROR, "The shards' split keys disagree with each other or with their tensors.",
     "Download every shard from one revision of the model.")
RULE(SHARD_FOREIGN, "shard-foreign", ERROR, "A shard's tensors are those of a model of another width.",
     "Download every shard from one revision of the model.")
