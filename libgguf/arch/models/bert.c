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
DIM(ANY_UP, count_rows(at, "ffn_up.weight") == D(FFN_2) ? D(FFN_2) : D(FFN), "feed_forward_length")

#define EMBEDDINGS EMBEDDING, WEIGHT("token_types", {WIDTH, TOKEN_TYPES}, OPTIONAL, ONLY_F32)
#define CLASSIFIER OPTIONALLY(LINEAR("cls", WIDTH, WIDTH), LINEAR("cls.output", WIDTH, LABELS))
#define BERT_FFN \
    WEIGHT("ffn_up", {WIDTH, FFN}), BIAS("ffn_up", {FFN}, OPTIONAL), \
    WEIGHT("ffn_down", {FFN, WIDTH}), BIAS("ffn_down", {WIDTH}, OPTIONAL)
#define BERT_LAYER(...) \
    ROWS(SQUARE_ATTENTION, BIAS("attn_output", {WIDTH}, OPTIONAL), BIASED_NORM("attn_output_norm"), __VA_ARGS__, \
         BIASED_NORM("layer_output_norm"))

const gk_arch gk_lineage_bert[] = {
    {"bert", .traits = GK_ARCH_NO_KV | GK_ARCH_NO_ROPE, .adjust = adjust_bert, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDINGS, POSITIONS, CLASSIFIER, EMBEDDING_NORM),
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
    {"eurobert", .traits = GK_ARCH_NO_KV, .keys = KEYS(RMS_KEYS), .model = ROWS(ENDS), .layer = ROWS(SQUARE_LAYER, DENSE_FFN)},
    {"jina-bert-v2", .traits = GK_ARCH_NO_KV | GK_ARCH_NO_ROPE, .adjust = adjust_bert, .keys = KEYS(LAYER_NORM_KEYS),
     .model = ROWS(EMBEDDING, WEIGHT("token_types", {WIDTH, TOKEN_TYPES}, ONLY_F32), EMBEDDING_NORM, OPTIONALLY(LINEAR("cls", WIDTH, ONE))),
     .layer = ROWS(SQUARE_ATTENTION, BIAS("attn_output", {WIDTH}), BIASED_NORM("attn_output_norm"),
                   OPTIONALLY(BIASED_NORM("attn_q_norm"), BIASED_NORM("attn_k_norm"), BIASED_NORM("attn_norm_2"),
                              WEIGHT("ffn_gate", {WIDTH, FFN}), BIAS("ffn_up", {ANY_UP})),
                   WEIGHT("ffn_up", {WIDTH, ANY_UP}), LINEAR("ffn_down", FFN, WIDTH), BIASED_NORM("layer_output_norm"))},
    {"modern-bert", .traits = GK_ARCH_NO_KV | BY_LAYER, .sliding = {.period = 3, .full_first = true},
     .keys = KEYS(LAYER_NORM_KEYS, ANY_WINDOW_KEYS, TAKES("hidden_activation", STRING), TAKES("decision.block_count", U32)),
     .model = ROWS(ENDS, WEIGHT("token_embd_norm", {WIDTH}, IN_LAYER_0),
                   OPTIONAL_UNLESS(makes_decisions, LINEAR("cls.output", WIDTH, LABELS), WEIGHT("cls", {WIDTH, WIDTH}),
                                   NORM("cls.norm")),
                   IF(makes_decisions, WEIGHT("token_types", {WIDTH, THREE}), BIAS("cls", {WIDTH}), BIAS("cls.norm", {WIDTH}))),
     .layer = ROWS(DECISION_LAYER,
                   UNLESS(is_decision_layer, OPTIONAL_IF(is_first, NORM("attn_norm")), UNBIASED_ATTENTION(WIDTH_3, WIDTH),
                          FUSED_FFN, NORM("ffn_norm")))},
    {"neo-bert", .traits = GK_ARCH_NO_KV, .keys = KEYS(RMS_KEYS), .model = ROWS(EMBEDDING, CLASSIFIER, NORM("enc.output_norm")),
     .layer = ROWS(NORM("attn_norm"), UNBIASED_ATTENTION(WIDTH_KV, WIDTH), NORM("ffn_norm"), FUSED_FFN)},
    {0},
};
