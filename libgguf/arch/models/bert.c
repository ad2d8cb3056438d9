/* BERT, and the encoders made from it. */
#include "libgguf/arch/models/parts.h"

static void adjust_bert(const gk_outline *outline, gk_hparams *hparams)
{
    (void)outline;
    hparams->has_token_types = true;
}

/* Only the second layer of each period has experts. */
static void adjust_nomic_moe(const gk_outline *outline, gk_hparams *hparams)
{
    const uint32_t period = gk_hparam_or(outline, "moe_every_n_layers", 0);
    adjust_bert(outline, hparams);
    for (uint32_t i = 0; i < hparams->n_layers; i++)
        hparams->layers[i].has_experts = period > 0 && i % period == 1;
}

// clang-format off
DIM(TOKEN_TYPES, gk_value_uint_or(gk_outline_value(at->outline, "tokenizer.ggml.token_type_count"), 0),
    "token_type_count")

#define EMBEDDINGS EMBEDDING, WEIGHT("token_types", {WIDTH, TOKEN_TYPES}, OPTIONAL)
#define EMBEDDING_NORM \
    WEIGHT("token_embd_norm", {WIDTH}, .in_layer_0 = true), BIAS("token_embd_norm", {WIDTH}, .in_layer_0 = true)
#define BERT_FFN \
    WEIGHT("ffn_up", {WIDTH, FFN}), BIAS("ffn_up", {FFN}, OPTIONAL), \
    WEIGHT("ffn_down", {FFN, WIDTH}), BIAS("ffn_down", {WIDTH}, OPTIONAL)
#define BERT_LAYER(...) \
    ROWS(SQUARE_ATTENTION, BIAS("attn_output", {WIDTH}, OPTIONAL), BIASED_NORM("attn_output_norm"), __VA_ARGS__, \
         BIASED_NORM("layer_output_norm"))

const gk_arch gk_lineage_bert[] = {
    {"bert", .traits = GK_ARCH_NO_KV | GK_ARCH_NO_ROPE, .adjust = adjust_bert, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDINGS, POSITIONS, WEIGHT("cls", {WIDTH, WIDTH}, OPTIONAL), BIAS("cls", {WIDTH}, OPTIONAL),
                   WEIGHT("cls.output", {WIDTH, LABELS}, OPTIONAL), BIAS("cls.output", {LABELS}, OPTIONAL),
                   EMBEDDING_NORM),
     .layer = BERT_LAYER(BERT_FFN)},
    {"jina-bert-v3", .traits = GK_ARCH_NO_KV | GK_ARCH_MASK_TOKEN, .adjust = adjust_bert, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDINGS, EMBEDDING_NORM), .layer = BERT_LAYER(BERT_FFN)},
    {"nomic-bert", .traits = GK_ARCH_NO_KV, .adjust = adjust_bert, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDINGS, EMBEDDING_NORM), .layer = BERT_LAYER(BERT_FFN, WEIGHT("ffn_gate", {WIDTH, FFN}))},
    {"nomic-bert-moe", .traits = GK_ARCH_NO_KV | GK_ARCH_MASK_TOKEN, .adjust = adjust_nomic_moe,
     .keys = KEYS(LAYER_NORM_KEYS, TAKES("moe_every_n_layers", U32)), .model = ROWS(EMBEDDINGS, EMBEDDING_NORM),
     .layer = BERT_LAYER(IF(has_experts, WEIGHT("ffn_up_exps", {WIDTH, FFN, EXPERTS}),
                            WEIGHT("ffn_down_exps", {FFN, WIDTH, EXPERTS}), ROUTER),
                         UNLESS(has_experts, BERT_FFN))},
    {"eurobert", .traits = GK_ARCH_NO_KV},
    {"jina-bert-v2", .traits = GK_ARCH_NO_KV},
    {"modern-bert", .traits = GK_ARCH_NO_KV},
    {"neo-bert", .traits = GK_ARCH_NO_KV},
    {0},
};
