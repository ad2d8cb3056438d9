"""Models with layer norms, most of which keep Q, K and V in one tensor."""

from . import Case, decoder

GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
FALCON = {"model_type": "falcon", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
BLOOM = {"model_type": "bloom", "hidden_size": 96, "n_layer": 2, "n_head": 6}
MOSAIC = {"d_model": 64, "n_heads": 4, "n_layers": 2, "max_seq_len": 256}
BLOOM_CONTEXT = {"*context_length": "the converter takes the width for the context's length"}

CASES = {
    "gpt2": Case({"model_type": "gpt2", **GPT2}, members={"n_ctx": 256}),
    "gpt_bigcode": Case({"model_type": "gpt_bigcode", **GPT2}),
    "gpt_bigcode-heads": Case(
        {"model_type": "gpt_bigcode", **GPT2, "multi_query": False}, no_converter="The converter assumes one KV head."
    ),
    "starcoder2": Case(decoder("starcoder2")),
    "gpt_neox": Case(
        {key: value for key, value in decoder("gpt_neox").items() if key != "num_key_value_heads"},
        members={"rope_parameters": None, "rotary_pct": 0.25, "rotary_emb_base": 10000},
        converter_reads_file=True,
    ),
    "falcon": Case(FALCON, members={"num_kv_heads": 1}),
    "falcon-grouped": Case(FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2}),
    "bloom": Case(BLOOM, differs=BLOOM_CONTEXT),
    "bloom-base": Case(
        BLOOM, members={"architectures": ["BloomModel"]}, renames={r"^transformer\.": ""}, differs=BLOOM_CONTEXT
    ),
    "mpt": Case(
        {"model_type": "mpt", **MOSAIC, "attn_config": {"clip_qkv": 1.0}}, members={"architectures": ["MPTForCausalLM"]}
    ),
    "dbrx": Case(
        {
            "model_type": "dbrx",
            **MOSAIC,
            "attn_config": {"clip_qkv": 1.0, "kv_n_heads": 2, "rope_theta": 500.0},
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
            "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
        }
    ),
}
