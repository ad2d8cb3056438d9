/* The models that draft tokens for another model, from its hidden states. */
#include "libgguf/arch/models/latent.h"

// clang-format off
DIM(DRAFT_VOCAB, either(row_length(at, "d2t"), D(VOCAB)), "the length of d2t")
DIM(ANY_VOCAB, count_rows(at, "token_embd.weight"), NULL)
DIM(EAGLE_INPUT, 3 * (uint64_t)KEY("target_hidden_size"), "3 * target_hidden_size")
PREDICATE(has_three_targets, count_items(at, "target_layers") == 3)
PREDICATE(norms_its_input, KEY("norm_before_fc"))

#define DRAFT_OUTPUT TENSOR("d2t", {DRAFT_VOCAB}, OPTIONAL), NORM("output_norm"), WEIGHT("output", {WIDTH, DRAFT_VOCAB}, OPTIONAL)

/* ---- DFlash has one of three kinds of layer, and at most one of three heads ---- */

DIM(FLASH_INPUT, times(count_items(at, "target_layers"), D(WIDTH)), "the number of target_layers * embedding_length")
DIM(SLOTS, either(KEY("block_size"), 1) - 1, "block_size - 1")
PREDICATE(is_latent, !has_streams(at) && gk_outline_arch_value(at->outline, "attention.kv_lora_rank"))
PREDICATE(is_plain, !has_streams(at) && !is_latent(at))
PREDICATE(is_plain_and_slides, is_plain(at) && has_window(at))
PREDICATE(mixes_its_output, has_streams(at) && !KEY("hyper_connection.single_pass"))
PREDICATE(has_markov_head, gk_outline_find_tensor(at->outline, "markov_w1.weight"))
PREDICATE(has_selector, !has_markov_head(at) && gk_outline_find_tensor(at->outline, "selector_hidden.weight"))
PREDICATE(lacks_selector, !has_selector(at))
PREDICATE(has_corrector, !has_markov_head(at) && !has_selector(at) && gk_outline_value(at->outline, "lilicorr.hidden_size"))
PREDICATE(convolves, (has_selector(at) || has_corrector(at)) && KEY("conv_kernel_size") > 0 && KEY("conv_group_size") > 0)
PREDICATE(has_joint, gk_scope_tensor(at, "joint_proj.weight"))

DIM(MARKOV, row_length(at, "markov_w1.weight"), "the row length of markov_w1")
DIM(MARKOV_3, times(3, D(MARKOV)), "3 * the row length of markov_w1")
DIM(CONFIDENCE_INPUT, plus(D(WIDTH), D(MARKOV)), "embedding_length + the row length of markov_w1")
DIM(JOINT_INPUT, plus(D(CONFIDENCE_INPUT), D(MARKOV)), "embedding_length + 2 * the row length of markov_w1")
KEY_DIM(SELECTOR, "selector_rank")
KEY_DIM(DRAFT_KERNEL, "conv_kernel_size")
DIM(KERNELS, times(2 * D(DRAFT_KERNEL), over(D(WIDTH), KEY("conv_group_size"))), "2 * conv_kernel_size * the number of groups")

/* The corrector's keys do not start with the architecture's name. */
#define CORRECTOR_DIM(name, key) \
    DIM(name, (uint32_t)gk_value_uint_or(gk_outline_value(at->outline, "lilicorr." key), 0), "lilicorr." key)
#define CORRECTOR_KEY(key, kind) {"lilicorr." key, GK_KIND_##kind, .required = true, .whole = true, .when = has_corrector}
CORRECTOR_DIM(HIDDEN, "hidden_size")
CORRECTOR_DIM(CANDIDATES, "candidate_topk")
CORRECTOR_DIM(CORRECTOR_HEADS, "num_heads")
CORRECTOR_DIM(CORRECTOR_LAYERS, "num_layers")
CORRECTOR_DIM(CORRECTOR_FFN, "mlp_hidden_size")
CORRECTOR_DIM(FACTORS, "factor_dim")
DIM(HIDDEN_3, 3 * D(HIDDEN), "3 * lilicorr.hidden_size")
DIM(PAIRS, D(SLOTS) * D(CANDIDATES), "(block_size - 1) * lilicorr.candidate_topk")
DIM(OWN_LAYERS, at->hparams->n_layers, NULL)
DIM(FEATURE_LAYER, D(OWN_LAYERS) + D(CORRECTOR_LAYERS), NULL)
DIM(PAST_FEATURE_LAYER, D(FEATURE_LAYER) + 1, NULL)
PREDICATE(has_own_width, D(HIDDEN) != D(WIDTH))

#define SELECTOR_KEY(name) TAKES_IF(lacks_selector, name, U32), NEEDS_IF(has_selector, name, U32)
#define SCALE(stem) TENSOR(stem ".scale", {ONE}, OPTIONAL)
#define SCALED(stem, in, out) LINEAR(stem, in, out), SCALE(stem)
#define CONVOLUTION(stem) TENSOR(stem "_conv_base", {WIDTH, DRAFT_KERNEL, TWO}), WEIGHT(stem "_conv_proj", {WIDTH, KERNELS})

/* Its layers are numbered after the model's own, but for the inputs of their attention. */
static const gk_tensor_row corrector[] = {
    IF(has_own_width, SCALED("lilicorr.token_proj", WIDTH, HIDDEN)), SCALED("lilicorr.pass_hidden_proj", WIDTH, HIDDEN),
    STACK("blk", FEATURE_LAYER, PAST_FEATURE_LAYER, WEIGHT("ffn_norm", {FIVE}), BIAS("ffn_norm", {FIVE}),
          LINEAR("ffn_up", FIVE, HIDDEN), LINEAR("ffn_down", HIDDEN, HIDDEN)),
    WEIGHT("lilicorr.slot_embedding", {HIDDEN, SLOTS}), WEIGHT("lilicorr.rank_embedding", {HIDDEN, CANDIDATES}),
    BIAS("lilicorr.attention_bias", {PAIRS, PAIRS, CORRECTOR_HEADS}), SCALED("lilicorr.context_proj", WIDTH, HIDDEN),
    STACK("lilicorr.layers", NULL, CORRECTOR_LAYERS, LINEAR("attn.in_proj", HIDDEN, HIDDEN_3)),
    STACK("blk", OWN_LAYERS, FEATURE_LAYER, WEIGHT("attn_norm", {HIDDEN}), WEIGHT("ffn_norm", {HIDDEN}),
          SCALED("attn_output", HIDDEN, HIDDEN), SCALED("ffn_up", HIDDEN, CORRECTOR_FFN), SCALED("ffn_down", CORRECTOR_FFN, HIDDEN)),
    WEIGHT("lilicorr.output_norm", {HIDDEN}), WEIGHT("lilicorr.anchor_norm", {HIDDEN}),
    LINEAR("lilicorr.factor_input_proj", HIDDEN_3, HIDDEN), LINEAR("lilicorr.out_head", HIDDEN, FACTORS),
    LINEAR("lilicorr.in_head", HIDDEN, FACTORS), LINEAR("lilicorr.anchor_out_head", HIDDEN, FACTORS),
    {0},
};
static const gk_tensor_row flash_model[] = {
    OPTIONALLY(EMBEDDING),
    IF(has_markov_head, WEIGHT("markov_w1", {MARKOV, VOCAB}), WEIGHT("markov_w2", {MARKOV, DRAFT_VOCAB}), SCALE("markov_w2"),
       OPTIONALLY(LINEAR("conf_proj", CONFIDENCE_INPUT, ONE)), OPTIONAL_UNLESS(has_joint, LINEAR("joint_proj", JOINT_INPUT, MARKOV_3))),
    IF(has_selector, WEIGHT("selector_predecessor", {SELECTOR, VOCAB}), WEIGHT("selector_successor", {SELECTOR, VOCAB}),
       WEIGHT("selector_hidden", {WIDTH, SELECTOR})),
    IF(has_corrector, PART(corrector)), WEIGHT("fc", {FLASH_INPUT, WIDTH}), SCALE("fc"), TENSOR("fc.input_scale", {ONE}, OPTIONAL),
    NORM("enc.output_norm"), DRAFT_OUTPUT, IF(mixes_its_output, STREAM_OUTPUT), IF(is_latent, WEIGHT("mask_embd", {WIDTH, SLOTS})),
    {0},
};
static const gk_tensor_row flash_layer[] = {
    IF(convolves, CONVOLUTION("attn"), CONVOLUTION("ffn")), IF(has_streams, PART(gk_deepseek4_layer), ROUTING_BIAS),
    UNLESS(has_streams, NORM("attn_norm"), NORM("ffn_norm"), DENSE_FFN),
    IF(is_latent, FULL_QUERIES, LATENT_KEYS, SPLIT_EXPANSION, LATENT_OUTPUT),
    IF(is_plain, WEIGHT("attn_q", {WIDTH, Q}), WEIGHT("attn_k", {WIDTH, K}), WEIGHT("attn_output", {Q, WIDTH}), HEAD_NORMS,
       OPTIONALLY(WEIGHT("attn_v", {WIDTH, V}), POST_NORMS, WEIGHT("layer_output_scale", {ONE}),
                  WEIGHT("rope_freqs", {HALF_HEAD}, .shared = true), SINKS)),
    {0},
};
// clang-format on

static void adjust_flash(const gk_outline *outline, gk_hparams *hparams)
{
    if (is_latent(&GK_MODEL_SCOPE(outline, hparams)))
        gk_adjust_latent(outline, hparams);
}

// clang-format off
const gk_arch gk_lineage_drafts[] = {
    {"eagle3", .traits = GK_ARCH_DRAFT,
     .keys = KEYS(RMS_KEYS, NEEDS("target_layers", INTEGERS), NEEDS("target_hidden_size", U32), TAKES("norm_before_residual", BOOL),
                  TAKES("norm_before_fc", BOOL), MUST("target_layers", has_three_targets, "have three items")),
     .model = ROWS(WEIGHT("fc", {EAGLE_INPUT, WIDTH}), IF(norms_its_input, WEIGHT("enc.output_norm", {EAGLE_INPUT})), DRAFT_OUTPUT,
                   WEIGHT("token_embd", {WIDTH, ANY_VOCAB}, OPTIONAL)),
     .layer = ROWS(NORM("attn_norm"), NORM("attn_norm_2"), WEIGHT("attn_q", {WIDTH_2, Q}), WEIGHT("attn_k", {WIDTH_2, K}),
                   WEIGHT("attn_v", {WIDTH_2, V}), WEIGHT("attn_output", {Q, WIDTH}), NORM("ffn_norm"), DENSE_FFN, ROPE_FREQUENCIES)},
    {"dflash", .traits = GK_ARCH_DRAFT | GK_ARCH_MROPE | GK_ARCH_UNEQUAL_HEADS, .adjust = adjust_flash,
     .keys = KEYS(RMS_KEYS, TAKES("embedding_scale", F32), TAKES("attention.scale", F32), TAKES("attention.value_scale", F32),
                  {"hidden_activation", GK_KIND_STRING, .choices = "silu, gelu, gelu_pytorch_tanh, swigluoai"},
                  TAKES("logit_scale", F32), TAKES(FINAL_CAP, F32), TAKES(ROPE_SECTIONS, SECTIONS), SELECTOR_KEY("block_size"),
                  SELECTOR_KEY("conv_kernel_size"), SELECTOR_KEY("conv_group_size"), SELECTOR_KEY("selector_rank"),
                  SELECTOR_KEY("selector_top_k"), NEEDS("target_layers", INTEGERS), TAKES(ROPE_PATTERN, PER_MAIN_LAYER),
                  {"lilicorr.hidden_size", GK_KIND_U32, .whole = true}, CORRECTOR_KEY("candidate_topk", U32),
                  CORRECTOR_KEY("num_heads", U32), CORRECTOR_KEY("num_layers", U32),
                  CORRECTOR_KEY("vector_eps", F32), CORRECTOR_KEY("logit_scale", F32),
                  CORRECTOR_KEY("factor_dim", U32), CORRECTOR_KEY("mlp_hidden_size", U32),
                  TAKES("hyper_connection.count", U32), DEEPSEEK4_KEYS, TAKES_IF(has_streams, "attention.compress_ratios", ANY_LIST),
                  TAKES_IF(has_streams, "hyper_connection.single_pass", BOOL), NEEDS_IF(is_latent, "attention.kv_lora_rank", U32),
                  NEEDS_IF(is_latent, "attention.key_length_mla", U32), NEEDS_IF(is_latent, "attention.value_length_mla", U32),
                  TAKES_IF(is_latent, "rope.scaling.yarn_log_multiplier", F32), NEEDS_IF(is_latent, WINDOW, U32),
                  TAKES_IF(is_plain, WINDOW, U32), NEEDS_IF(is_plain_and_slides, PATTERN, LIST)),
     .model = flash_model, .layer = flash_layer},
    {0},
};
