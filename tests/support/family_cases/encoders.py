"""Embedders, rerankers and T5. They have no logits for a prompt, so test_convert_encoders.py compares their outputs."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from . import Case, Config, Tensors, decoder

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
LABELS = {"id2label": {0: "no", 1: "maybe", 2: "yes"}}
RANKS = {"pooling_type": "The converter leaves rank pooling to an option of llama.cpp."}
NAMED = {"tokenizer.ggml.pre": "The converter knows no tiny tokenizer, and is told the name of its kind."}
RMS = {"attention.layer_norm_rms_epsilon": "ModernBERT has no RMS norm."}
HEADS = "without the"


def encoder(config: Config, model_class: str, tokenizer: str = "wordpiece", **more: Any) -> Case:
    more = {"tolerance": 2e-3} | more  # llama.cpp's GELU is an approximation, from a table of 16-bit values
    return Case(config, model_class, tokenizer=tokenizer, outputs_test="test_convert_encoders.py", **more)


def sized(model_type: str, **changes: Any) -> Config:
    return {"model_type": model_type, **SIZES, "max_position_embeddings": 256, **changes}


def modules(folder: Path, *kinds: str) -> None:
    """sentence-transformers' mean pooling, and a Dense module for each further kind."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for i, kind in enumerate(("Pooling", *kinds), 1):
        listed.append({"path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        (folder / f"{i}_{kind}").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    (folder / "modules.json").write_text(json.dumps(listed))


def mean_pooling(folder: Path) -> None:
    modules(folder)


def two_dense_modules(folder: Path) -> None:
    modules(folder, "Dense", "Dense")
    for name, shape in [("2_Dense", (96, 64)), ("3_Dense", (64, 96))]:
        settings = {"in_features": shape[1], "out_features": shape[0], "bias": False}
        settings_text = json.dumps(settings | {"activation_function": "torch.nn.modules.linear.Identity"})
        (folder / name / "config.json").write_text(settings_text)
        weights = np.random.default_rng(shape).normal(0, 0.1, shape).astype("<f4").tobytes()
        head = json.dumps({"linear.weight": {"dtype": "F32", "shape": shape, "data_offsets": [0, len(weights)]}})
        (folder / name / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head.encode() + weights)


def tensorflow_names(config: Config, tensors: Tensors) -> None:
    for name in [name for name in tensors if "LayerNorm" in name]:
        tensors[name.replace("weight", "gamma").replace("bias", "beta")] = tensors.pop(name)


# ---- Families that transformers lacks, or spells in another way ----

NOMIC_SIZES = {"n_embd": 64, "n_head": 4, "n_inner": 96, "n_layer": 2, "n_positions": 8192, "layer_norm_epsilon": 1e-12}
NOMIC_ROPE = {"rotary_emb_base": 1000, "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None}
NOMIC_BIASES = ["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"]
NOMIC = {  # what Nomic's own code reads; its published files now have transformers' names too
    "architectures": ["NomicBertModel"],
    "model_type": "nomic_bert",
    "auto_map": {"AutoModel": "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBertModel"},
    "activation_function": "swiglu",
    "max_trained_positions": 2048,
    **NOMIC_SIZES,
    **NOMIC_ROPE,
    **dict.fromkeys([*NOMIC_BIASES, "causal", "prenorm", "rotary_emb_interleaved"], False),
}
NOMIC_EXPERTS = {"activation_function": "gelu", "moe_every_n_layers": 2, "num_experts": 4, "moe_top_k": 2}
NOMIC_MOE = NOMIC | SIZES | NOMIC_EXPERTS | dict.fromkeys(NOMIC_BIASES, True) | {"n_positions": 2048}
NOMIC_MOE_SHAPES = {
    "embeddings.word_embeddings.weight": [320, 64],
    "embeddings.token_type_embeddings.weight": [2, 64],
    "emb_ln.{weight,bias}": [64],
    "encoder.layers.{0,1}.{norm1,norm2}.{weight,bias}": [64],
    "encoder.layers.{0,1}.attn.Wqkv.weight": [192, 64],
    "encoder.layers.{0,1}.attn.Wqkv.bias": [192],
    "encoder.layers.{0,1}.attn.out_proj.weight": [64, 64],
    "encoder.layers.{0,1}.attn.out_proj.bias": [64],
    "encoder.layers.0.mlp.fc1.weight": [96, 64],
    "encoder.layers.0.mlp.fc1.bias": [96],
    "encoder.layers.0.mlp.fc2.weight": [64, 96],
    "encoder.layers.0.mlp.fc2.bias": [64],
    "encoder.layers.1.mlp.router.layer.weight": [4, 64],
    "encoder.layers.1.mlp.experts.mlp.{w1,w2}": [384, 64],
    "encoder.layers.1.mlp.experts.bias": [64],
}
JINA = sized(
    "bert", position_embedding_type="alibi", feed_forward_type="geglu", type_vocab_size=2, layer_norm_eps=1e-12
)
JINA_SHAPES = {
    "embeddings.word_embeddings.weight": [320, 64],
    "embeddings.token_type_embeddings.weight": [2, 64],
    "embeddings.LayerNorm.{weight,bias}": [64],
    "encoder.layer.{0,1}.attention.{self.query,self.key,self.value,output.dense}.weight": [64, 64],
    "encoder.layer.{0,1}.attention.{self.query,self.key,self.value,output.dense}.bias": [64],
    "encoder.layer.{0,1}.{attention.output.LayerNorm,mlp.layernorm}.{weight,bias}": [64],
    "encoder.layer.{0,1}.mlp.gated_layers.weight": [192, 64],
    "encoder.layer.{0,1}.mlp.wo.weight": [64, 96],
    "encoder.layer.{0,1}.mlp.wo.bias": [64],
}


def as_nomic_publishes(config: Config, tensors: Tensors) -> None:
    config.update(NOMIC, max_position_embeddings=2048)


def as_modernbert_was_published(config: Config, tensors: Tensors) -> None:
    del config["layer_types"], config["rope_parameters"]
    config.update(global_attn_every_n_layers=3, global_rope_theta=160000.0, local_rope_theta=10000.0)
    config.update(layer_norm_eps=1e-5, position_embedding_type="absolute", reference_compile=False)


def as_neobert(config: Config, tensors: Tensors) -> None:
    """NeoBERT computes what EuroBERT does, from fused matrices. Its rope pairs neighbours."""
    config.clear()
    config.update(SIZES, architectures=["NeoBERT"], model_type="neobert", vocab_size=320, dim_head=16)
    config.update(intermediate_size=144, max_length=256, norm_eps=1e-5)
    old = dict(tensors)
    tensors.clear()
    tensors.update({"encoder.weight": old["embed_tokens.weight"], "layer_norm.weight": old["norm.weight"]})
    for i in range(2):
        layer = {re.sub(r".*\.(\w+)\.weight", r"\1", name): old[name] for name in old if f"layers.{i}." in name}
        q, k = (layer[name].reshape(4, 2, 8, 64).swapaxes(1, 2).reshape(4, 16, 64) for name in ("q_proj", "k_proj"))
        made = {
            "qkv": np.concatenate([q, k, layer["v_proj"].reshape(4, 16, 64)], 1).reshape(192, 64),
            "wo": layer["o_proj"],
            "attention_norm": layer["input_layernorm"],
            "ffn_norm": layer["post_attention_layernorm"],
            "ffn.w12": np.concatenate([layer["gate_proj"], layer["up_proj"]]),
            "ffn.w3": layer["down_proj"],
        }
        tensors.update({f"transformer_encoder.{i}.{name}.weight": array for name, array in made.items()})


def untie(model: Any) -> None:
    model.lm_head.weight = type(model.lm_head.weight)(model.lm_head.weight.flip(0))


def t5(model_type: str, **changes: Any) -> Config:
    sizes = {"d_model": 64, "d_ff": 96, "d_kv": 8, "num_layers": 3, "num_decoder_layers": 2, "num_heads": 4}
    return {"model_type": model_type, **sizes, "decoder_start_token_id": 0, **changes}


DISTILBERT = {"model_type": "distilbert", "dim": 64, "hidden_dim": 96, "n_layers": 2, "n_heads": 4}
MODERNBERT = sized("modernbert", num_hidden_layers=4, local_attention=16, cls_token_id=1, sep_token_id=2)
GEMMA = decoder(
    "gemma3_text", num_hidden_layers=7, vocab_size=290, head_dim=32, query_pre_attn_scalar=32, sliding_window=16
)
GEMMA2_SIZES = {"num_hidden_layers": 7, "global_head_dim": 32, "hidden_size_per_layer_input": 24, "embedding_dim": 48}
GEMMA2 = decoder("embedding_gemma2_text", vocab_size=290, head_dim=16, sliding_window=8, **GEMMA2_SIZES)
T5_KEYS = {"attention.layer_norm_epsilon": "llama.cpp's T5 reads only the epsilon of RMS norms."}
T5_SCALE = {"dec.output_norm.weight": "The converter leaves out T5's scaling of the decoder's output."}

CASES = {
    "bert": encoder(
        sized("bert", vocab_size=286),
        "BertModel",
        files=mean_pooling,
        compares_vocabulary=True,
        differs=NAMED | {"tokenizer.ggml.seperator_token_id": "The converter needs a sep_token in the settings."},
    ),
    "bert_mlm": encoder(sized("bert"), "BertForMaskedLM", edit=tensorflow_names, warns=HEADS),
    "bert_classifier": encoder(
        sized("bert", **LABELS),
        "BertForSequenceClassification",
        warns="token type",
        differs=RANKS | {"cls.[wb]*": "The converter drops the pooler, which the classifier reads."},
    ),
    "distilbert": encoder(DISTILBERT, "DistilBertModel"),
    "distilbert_classifier": encoder(
        DISTILBERT | LABELS,
        "DistilBertForSequenceClassification",
        differs=RANKS | dict.fromkeys(["cls.*", "classifier.activation"], "The converter's head has tanh for ReLU."),
    ),
    "roberta": encoder(
        sized("roberta", type_vocab_size=1), "RobertaModel", "roberta", compares_vocabulary=True, differs=NAMED
    ),
    "xlm_roberta": encoder(sized("xlm-roberta", type_vocab_size=1, pad_token_id=3), "XLMRobertaModel", "unigram"),
    "xlm_roberta_classifier": encoder(
        sized("xlm-roberta", type_vocab_size=1, num_labels=1, pad_token_id=3),
        "XLMRobertaForSequenceClassification",
        "unigram",
        differs=RANKS,
    ),
    "camembert": encoder(
        sized("camembert", pad_token_id=3),
        "CamembertModel",
        "unigram",
        differs=dict.fromkeys(["position_embd.weight", "*context_length"], "The converter starts its positions at 0."),
    ),
    "nomic_bert": encoder(sized("nomic_bert"), "NomicBertModel", edit=as_nomic_publishes),
    "nomic_bert_native": encoder(
        sized("nomic_bert"),
        "NomicBertModel",
        original_format=False,
        no_converter="The converter reads only the configuration of Nomic's own code.",
    ),
    "nomic_bert_moe": encoder(
        NOMIC_MOE,
        "",
        shapes=NOMIC_MOE_SHAPES,
        no_transformers="transformers' NomicBert has no experts.",
        options=["--skip-tensor", "experts.bias"],
    ),
    "jina_bert_v2": encoder(
        JINA | {"architectures": ["JinaBertModel"]},
        "",
        shapes=JINA_SHAPES,
        no_transformers="transformers lacks JinaBert.",
    ),
    "jina_embeddings_v3": encoder(
        sized("jina_embeddings_v3"),
        "JinaEmbeddingsV3Model",
        "unigram",
        no_converter="The converter reads only Jina's own form, with its adapters.",
    ),
    "modernbert": encoder(MODERNBERT, "ModernBertModel", "roberta", edit=as_modernbert_was_published, differs=RMS),
    "modernbert_classifier": encoder(
        MODERNBERT | LABELS | {"classifier_pooling": "mean", "hidden_activation": "silu"},
        "ModernBertForSequenceClassification",
        "roberta",
        edit=as_modernbert_was_published,
        differs=RANKS | RMS,
    ),
    "modernbert_alternating": encoder(
        MODERNBERT | {"layer_types": ["sliding_attention", "full_attention"] * 2},
        "ModernBertModel",
        "roberta",
        differs=dict.fromkeys(
            ["attention.sliding_window_pattern", "attention.layer_norm_*"], "The converter reads only the older names."
        ),
    ),
    "eurobert": encoder(
        decoder("eurobert", mask_token_id=3, classifier_pooling="mean"),
        "EuroBertModel",
        "llama-bpe",
        differs={"classifier.pooling_type": "There is no classifier."},
    ),
    "neobert": encoder(
        sized("eurobert"),
        "EuroBertModel",
        edit=as_neobert,
        no_transformers="transformers lacks the class, so its EuroBERT stood in.",
        stands_in=True,
        differs={"blk.*.attn_qkv.weight": "The converter leaves the rows in the order of the heads."},
    ),
    "embedding_gemma": encoder(
        GEMMA | {"use_bidirectional_attention": True},
        "Gemma3TextModel",
        files=two_dense_modules,
        converter_options=["--sentence-transformers-dense-modules"],
    ),
    "embedding_gemma2": encoder(
        {"model_type": "embedding_gemma2", "text_config": GEMMA2},
        "EmbeddingGemma2Model",
        files=mean_pooling,
        differs={"attention.shared_kv_layers": "llama.cpp does not read it here."},
    ),
    "embedding_gemma2_text": encoder(
        GEMMA2, "EmbeddingGemma2TextModel", files=mean_pooling, no_converter="The converter lacks this class."
    ),
    "t5": encoder(t5("t5"), "T5ForConditionalGeneration", "unigram", differs=T5_KEYS | T5_SCALE),
    "t5_gated": encoder(
        t5("t5", feed_forward_proj="gated-gelu", tie_word_embeddings=False),
        "T5ForConditionalGeneration",
        "unigram",
        adjust=untie,
        differs=T5_KEYS,
    ),
    "mt5": encoder(t5("mt5"), "MT5ForConditionalGeneration", "unigram", adjust=untie, differs=T5_KEYS),
    "umt5": encoder(t5("umt5"), "UMT5ForConditionalGeneration", "unigram", differs=T5_KEYS | T5_SCALE),
    "t5_encoder": encoder(t5("t5"), "T5EncoderModel", "unigram", differs=T5_KEYS),
    "mt5_encoder": encoder(t5("mt5"), "MT5EncoderModel", "unigram", no_converter="The converter lacks this class."),
    "umt5_encoder": encoder(t5("umt5"), "UMT5EncoderModel", "unigram", no_converter="The converter lacks this class."),
}
