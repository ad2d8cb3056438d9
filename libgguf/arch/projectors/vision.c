/* The types of encoder for images. */
#include "libgguf/arch/projectors/parts.h"

/* Early converters exchanged the two matrices of the feed-forward block, which the loader mends for some types. */
static bool is_swapped(const gk_encoder *encoder, const char *prefix)
{
    const gk_tensor *down = gk_encoder_tensor(encoder, prefix, "ffn_down" W);
    return down && down->shape[0] == gk_encoder_length(encoder, "E");
}

static bool merges(const gk_encoder *encoder, const char *prefix)
{
    (void)prefix;
    return gk_encoder_length(encoder, "M") > 1;
}

static bool merges_twice(const gk_encoder *encoder, const char *prefix)
{
    (void)prefix;
    return gk_encoder_length(encoder, "M") == 4;
}

// clang-format off
#define MERGE(how, key, default) how(key, U32, .letter = 'M', .fallback = (default), .least = 1, .most = 65535)
#define SCALE(default) MERGE(TAKES, "projector.scale_factor", default)
#define OWN_SCALE MERGE(NEEDS, "projector.scale_factor", 0)
#define SHUFFLE(key) NEEDS(key, U32, .letter = 'M', .least = 2, .most = 65535) /* the graph cannot merge just one */
#define SHUFFLED SHUFFLE("projector.scale_factor")
#define SPATIAL(default) MERGE(TAKES, "spatial_merge_size", default)
#define OWN_SPATIAL MERGE(NEEDS, "spatial_merge_size", 0)
#define PAIRS(how) how("spatial_merge_size", U32, .least = 2, .most = 2)
#define PIXELS(how) how("image_min_pixels", U32, .letter = 'A'), how("image_max_pixels", U32, .floor = 'A')
#define TILES(default) \
    TAKES("preproc_min_tiles", U32, .letter = 'B', .fallback = (default)), TAKES("preproc_max_tiles", U32, .floor = 'B')
#define EDGE TAKES("preproc_image_size", U32)
#define WINDOW NEEDS("window_size", U32, .most = 4096)

#define KERNEL(name) NEED(name, "P P 3 E", GK_ROW_FLOAT)
#define PATCHES KERNEL("v.patch_embd" W), MAY("v.patch_embd.bias", "E"), MAY("v.pre_ln" WB, "E")
#define TWO_FRAMES PATCHES, KERNEL("v.patch_embd" W ".1")
#define FLAT_PATCHES NEED("v.patch_embd" W, "3PP E")
#define POSITIONS(count) NEED("v.position_embd" W, "E " count, GK_ROW_F32)
#define POSITION_GRID NEED("v.position_embd" W, "E *", GK_ROW_F32 | GK_ROW_GRID) /* it is resized for each image */
#define POSITION_ROWS NEED("v.position_embd" W, "E *")
#define POSITION_TABLES NEED("v.position_embd" W, "E * 2")
#define CLASS NEED("v.class_embd", "E")
#define LAST_NORM MAY("v.post_ln" WB, "E")
#define VIT PATCHES, TRANSFORMER

static const gk_projector_row old_ffn[] = {IF(is_swapped, FFN_OF("ffn_down", "ffn_up")), UNLESS(is_swapped, FFN), {0}};
#define OLD_VIT PATCHES, LAYERS(ALL(gk_usual_attention), ALL(old_ffn))
#define CLIP PATCHES, POSITION_ROWS, LAYERS(LAYER_NORMS, SEPARATE_QKV, ATTENTION_OUTPUT, ALL(old_ffn))

/* ---- Qwen-VL and those that follow it ---- */

#define BIASED_QKV LAYER_NORMS, LINEAR(QKV, "E", "HD"), ATTENTION_OUTPUT
#define QWEN_MERGER MLP("mm.0", "4E", "mm.2")
#define QWEN_MARKER .marker = "<|vision_start|>"
static const gk_projector_row qwen2[] = {TWO_FRAMES, LAYERS(BIASED_QKV, ALL(old_ffn)), LAST_NORM, QWEN_MERGER, {0}};
static const gk_projector_row qwen3[] = {
    TWO_FRAMES, NEED("v.patch_embd.bias", "E"), POSITION_GRID,
    LAYERS(LAYER_NORMS, LINEAR("attn_qkv", "E", "3E"), ATTENTION_OUTPUT, FFN), LAST_NORM, QWEN_MERGER,
    EACH("v.deepstack.#.", "L", {.name = "", .probe = "fc1" W, .tally = 'N',
                                 .group = ROWS(NEED("norm" WB, "4E"), LINEAR("fc1", "4E", "d"),
                                               LINEAR("fc2", "d", "O"))}),
    {0},
};
static const gk_projector_row glm4[] = {
    TWO_FRAMES, NEED("v.patch_embd.bias"), TRANSFORMER, NEED("mm.patch_merger" W, "M M E m", GK_ROW_FLOAT),
    NEED("mm.patch_merger.bias", "m"), WEIGHT("mm.model.fc", "m", "c"), NEED("mm.post_norm" W, "c"),
    MAY("mm.post_norm.bias", "c"), ANY_LINEAR("mm.{up,gate}", "c", "h"), ANY_LINEAR("mm.down", "h", "O"), {0},
};
static const gk_projector_row lfm3[] = {
    PATCHES, NEED("v.embedding_norm" W, "E"), NEED("mm.input_norm" WB, "E"), QWEN_MERGER,
    LAYERS(OPTIONAL_LAYER, LAYER_NORMS, FFN, IF_HAS("conv2d_in_proj" W, NEED("conv2d_{in_proj,spatial,out_proj}" W)),
           UNLESS_HAS("conv2d_in_proj" W, SEPARATE_QKV, ATTENTION_OUTPUT)),
    {0},
};

/* ---- Parts of other types ---- */

#define MINICPM_KEYS \
    KEYS(TAKES("projector.scale_factor", U32, .letter = 'M', .fallback = 4, .least = 2, .most = 4), \
         TAKES("wa_layer_indexes", I32S))
static const gk_projector_row minicpm[] = {
    CLIP, MAY("v.vit_merger.*"), MAY("v.tok_embd_sep"),
    IF(merges_twice,
       UNDER("v.vit_merger.", NEED("ln1" WB, "E"), WEIGHT("attn_{q,k,v,out}", "E", "E"), NEED("ds_ln" WB, "4E"),
             WEIGHT("ds_ffn_up", "4E", "d"), WEIGHT("ds_ffn_down", "d", "E"))),
    NEED("mm.input_norm" W, "4E"), MAY("mm.input_norm.bias", "4E"), ANY_LINEAR("mm.up", "4E", "h"),
    ANY_LINEAR("mm.down", "h", "O"), {0},
};

#define LFM2_KEYS \
    KEYS(SHUFFLED, TILES(2), TAKES("image_resize_algo", STRING, .choices = "bilinear, bicubic, lanczos"), \
         TAKES("preproc_tile_size", U32), TAKES("preproc_max_pixels_tolerance", F32))
static const gk_projector_row lfm2[] = {VIT, POSITION_GRID, LAST_NORM, MAY("mm.input_norm" WB, "MME"),
                                        MLP("mm.1", "MME", "mm.2"), {0}};

static const gk_projector_row pixtral[] = {
    VIT, MAY("mm.input_norm" W, "E"), IF(merges, NEED("mm.patch_merger" W)),
    IF_HAS("mm.patch_merger" W, NEED("mm.input_norm" W), WEIGHT("mm.patch_merger", "MME", "m")),
    UNLESS_HAS("mm.patch_merger" W, MAY("mm.1" W, "E *")), ANY_LINEAR("mm.1", "m", "h"),
    ANY_LINEAR("mm.2", "h", "O"), {0},
};

#define KIMI_KEYS KEYS(SHUFFLED, PIXELS(TAKES))
#define KIMI(merged) VIT, NEED("mm.input_norm" WB, "E"), MLP("mm.1", merged, "mm.2")
#define DOTS_MERGER NEED("mm.input_norm" WB, "E"), NEED("mm.post_norm" W, "E"), MLP("mm.0", "MME", "mm.2")
#define NEMOTRON \
    VIT, NEED("v.class_embd", "E *", GK_ROW_F32), NEED("mm.model.mlp.0" W, "MME"), \
    WEIGHT("mm.model.mlp.1", "MME", "h"), \
    WEIGHT("mm.model.mlp.3", "h", "O")
#define DEEPSEEK4 \
    VIT, MLP("mm.1", "MME", "mm.2"), NEED("v.{image_newline,token_embd.img_start,token_embd.img_end}", "O")

#define OCR_KEYS \
    NEEDS("sam.block_count", U32, .letter = 'S'), NEEDS("sam.head_count", U32), NEEDS("sam.embedding_length", U32), \
    WINDOW, \
    TILES(2)
static const gk_projector_row deepseek_ocr[] = {
    ANY_LAYERS, NEED("v.sam.{pos_embd,neck.0,neck.2,net_2,net_3}" W), NEED("v.sam.{patch_embd,neck.1,neck.3}" WB),
    EACH("v.sam.blk.#.", "S", NEED("{attn.qkv,attn.out,pre_ln,post_ln,mlp.lin1,mlp.lin2}" WB),
         NEED("attn.pos_{h,w}" W)),
    LINEAR("mm.model.fc", "*", "O"), NEED("v.view_seperator"), MAY("v.{image_newline,patch_embd.weight}"),
    MAY("v.resample_query_{768,1024}" W), {0},
};

const gk_projector gk_vision_projectors[] = {
    {"mlp", TENSORS(CLIP, LINEAR("mm.0", "*", "h"), MAY("v.image_newline"),
                    UNLESS_HAS("mm.3" W, LINEAR("mm.2", "h", "O")),
                    IF_HAS("mm.3" W, NEED("mm.1" WB, "h"), LINEAR("mm.3", "h", "O"), NEED("mm.4" WB, "O")))},
    {"ldp", TENSORS(CLIP, MLP("mm.model.mlp.1", "*", "mm.model.mlp.3"),
                    UNDER("mm.model.mb_block.{1,2}.block.", NEED("{0,2}.0" W), NEED("1.fc{1,2}" WB),
                          NEED("{0,2}.1" WB, "O")))},
    {"ldpv2", TENSORS(CLIP, MLP("mm.model.mlp.0", "*", "mm.model.mlp.2"), NEED("mm.model.peg.0" W),
                      NEED("mm.model.peg.0.bias", "O"))},
    {"resampler", .marker = "<image>",
     TENSORS(CLIP,
             UNDER("resampler.", NEED("{pos_embed_k,query}"), WEIGHT("kv", "E", "O"), NEED("ln_{q,kv,post}" WB, "O"),
                   LINEAR("attn.{q,k,v,out}", "O", "O"), WEIGHT("proj", "O", "O")))},
    {"minicpmv4_6", MINICPM_KEYS, .rows = minicpm, .marker = "<image>"},
    {"minicpmv4_7", MINICPM_KEYS, TENSORS(ALL(minicpm), NEED("v.tok_embd_sep")), .marker = "<image>"},
    {"minicpm_ocr_1_0", MINICPM_KEYS, .rows = minicpm},
    {"adapter",
     TENSORS(CLIP,
             UNDER("adapter.", NEED("{conv,linear.norm1}" WB), NEED("{boi,eoi}"), WEIGHT("linear.linear", "*", "c"),
                   WEIGHT("linear.{dense_h_to_4h,gate}", "c", "h"),
                   WEIGHT("linear.dense_4h_to_h", "h", "O")))},

    {"qwen2vl_merger", KEYS(PAIRS(TAKES), PIXELS(TAKES), TAKES("n_wa_pattern", U32)), .rows = qwen2, QWEN_MARKER},
    {"qwen2.5vl_merger", KEYS(PAIRS(TAKES), PIXELS(TAKES), NEEDS("n_wa_pattern", U32)), .rows = qwen2},
    {"qwen3vl_merger", KEYS(PAIRS(TAKES), PIXELS(TAKES), TAKES("n_wa_pattern", U32)), .rows = qwen3,
     .output = "O+ON", QWEN_MARKER},
    {"ling3vl", KEYS(PAIRS(TAKES), PIXELS(TAKES), TAKES("n_wa_pattern", U32)), QWEN_MARKER,
     TENSORS(TWO_FRAMES, POSITION_GRID, TRANSFORMER, NEED("mm.input_norm" WB, "E"), QWEN_MERGER)},
    {"exaone4_5", KEYS(SPATIAL(2), PIXELS(NEEDS), TAKES("n_wa_pattern", U32), NEEDS("attention.head_count_kv", U32)),
     TENSORS(TWO_FRAMES, LAYERS(LAYER_NORMS, ANY_LINEAR("attn_qkv", "E", "HD+2GD"), ATTENTION_OUTPUT, ALL(old_ffn)),
             QWEN_MERGER),
     .marker = "<vision>"},
    {"magevl", KEYS(OWN_SPATIAL, PIXELS(NEEDS)), TENSORS(VIT, NEED("v.rope_freqs" W, "D"), QWEN_MERGER), QWEN_MARKER},
    {"mimovl", QWEN_MARKER,
     KEYS(SPATIAL(2), PIXELS(NEEDS), WINDOW, NEEDS("attention.head_count_kv", U32),
          NEEDS("wa_pattern_mode", I32S, .letter = 'L')),
     TENSORS(TWO_FRAMES,
             LAYERS(LAYER_NORMS, LINEAR("attn_qkv", "E", "q"), MAY("attn_sinks"), ANY_LINEAR("attn_out", "*", "E"),
                    FFN),
             ANY_LINEAR("mm.0", "MME", "h"), ANY_LINEAR("mm.2", "h", "O"))},
    {"lfm3vl", .rows = lfm3, QWEN_MARKER,
     KEYS(PAIRS(NEEDS), NEEDS("image_min_pixels", U32, .letter = 'A', .least = 1),
          NEEDS("image_max_pixels", U32, .floor = 'A'),
          NEEDS("attention.head_count_kv", U32), NEEDS("image_resize_algo", STRING, .choices = "bilinear, bicubic"))},
    {"youtuvl", KEYS(SPATIAL(2), WINDOW, NEEDS("wa_layer_indexes", I32S)), QWEN_MARKER,
     TENSORS(FLAT_PATCHES, LAYERS(BIASED_QKV, FFN), NEED("mm.input_norm" W, "E"), QWEN_MERGER)},
    {"minimax_m3", KEYS(SPATIAL(2)),
     TENSORS(TWO_FRAMES, TRANSFORMER, LINEAR("mm.1", "E", "c"), LINEAR("mm.2", "c", "m"),
             MLP("mm.merger.fc1", "MMm", "mm.merger.fc2"))},
    {"glm4v", KEYS(SPATIAL(2)), .rows = glm4, .marker = "<|begin_of_image|>"},
    {"glm5v", KEYS(SPATIAL(2), PIXELS(NEEDS), NEEDS("swiglu_clamp", F32)), .rows = glm4,
     .marker = "<|begin_of_image|>"},

    {"gemma3", KEYS(SCALE(4)), .marker = "<start_of_image>",
     TENSORS(OLD_VIT, POSITIONS("T"), LAST_NORM, NEED("mm.soft_emb_norm" W, "E"),
             NEED("mm.input_projection" W, "O E", GK_ROW_FLOAT))},
    {"gemma3nv", KEYS(SCALE(1)), .marker = "<start_of_image>",
     TENSORS(MAY("v.{conv_stem,msfa,blk}.*"), NEED("mm.soft_emb_norm" W), NEED("mm.input_projection" W, "O *"))},
    {"gemma4v", KEYS(SCALE(3)), .marker = "<|image>",
     TENSORS(VIT, POSITION_TABLES,
             LAYERS(MAY("attn_{q,k}_norm" W, "D"), CLAMPS("{attn_q,attn_k,attn_v,attn_out,ffn_up,ffn_gate,ffn_down}")),
             MAY("v.std_{bias,scale}", "E"), WEIGHT("mm.input_projection", "E", "O"), CLAMPS("mm.input_projection"))},
    {"gemma4uv", KEYS(SCALE(3)), .marker = "<|image>",
     TENSORS(LINEAR("v.patch_embd", "3PPMM", "E"), POSITION_TABLES, NEED("v.patch_norm.1" WB, "3PPMM"),
             NEED("v.patch_norm.{2,3}" WB, "E"), ANY_LAYERS, WEIGHT("mm.input_projection", "E", "O"))},
    {"idefics3", KEYS(SHUFFLED, EDGE), .marker = "<fake_token_around_image>",
     TENSORS(OLD_VIT, POSITIONS("T"), LAST_NORM, WEIGHT("mm.model.fc", "MME", "O"))},
    {"cohere2v", KEYS(SHUFFLED, NEEDS("preproc_max_tiles", U32, .least = 1, .most = 256)), .marker = "<|START_OF_IMG|>",
     TENSORS(VIT, POSITIONS("T"), LINEAR("mm.2", "h", "O"), LINEAR("mm.1", "MME", "2h"))},
    {"lfm2", LFM2_KEYS, .rows = lfm2, .marker = "<|image_start|>"},
    {"d1omni_v", LFM2_KEYS, .rows = lfm2},
    {"janus_pro", TENSORS(VIT, POSITIONS("T"), MLP("mm.0", "E", "mm.1"))},
    {"phi4", KEYS(PIXELS(NEEDS)), TENSORS(VIT, POSITION_GRID, MLP("mm.0", "E", "mm.2"))},
    {"pixtral", KEYS(SPATIAL(1), EDGE), TENSORS(ALL(pixtral), NEED("v.token_embd.img_break", "O")),
     .marker = "[IMG_END]"},
    {"lightonocr", KEYS(SPATIAL(1), EDGE), .rows = pixtral},

    {"internvl", KEYS(SCALE(1), TILES(1)), .marker = "<img>",
     TENSORS(VIT, CLASS, POSITIONS("T+1"), NEED("mm.model.mlp.0" WB, "MME"),
             MLP("mm.model.mlp.1", "MME", "mm.model.mlp.3"))},
    {"nemotron_v2_vl", KEYS(SHUFFLED), TENSORS(NEMOTRON, POSITIONS("T")), .marker = "<img>"},
    {"nemotron_omni", KEYS(SHUFFLED, PIXELS(NEEDS)), TENSORS(NEMOTRON, POSITION_GRID), .marker = "<img>"},
    {"llama4", KEYS(SCALE(1)), .marker = "<|image_start|>",
     TENSORS(FLAT_PATCHES, CLASS, POSITIONS("T+1"), TRANSFORMER, WEIGHT("mm.model.mlp.1", "MME", "c"),
             WEIGHT("mm.model.mlp.2", "c", "h"), WEIGHT("mm.model.fc", "h", "O"))},
    {"cogvlm",
     TENSORS(PATCHES, CLASS, POSITIONS("T+1"),
             LAYERS(LAYER_NORMS, LINEAR("attn_qkv", "E", "3E"), ATTENTION_OUTPUT, FFN),
             WEIGHT("mm.model.fc", "E", "c"), NEED("mm.post_fc_norm" WB, "c"), WEIGHT("mm.{up,gate}", "c", "h"),
             WEIGHT("mm.down", "h", "O"), NEED("v.{boi,eoi}", "O"))},
    {"kimivl", KEYS(SHUFFLED), TENSORS(KIMI("MME"), POSITION_GRID), .marker = "<|media_start|>"},
    {"kimik25", KIMI_KEYS, TENSORS(KIMI("MME"), POSITIONS("* *"))},
    {"kimik31", KIMI_KEYS, .marker = "<|media_begin|>",
     TENSORS(VIT, POSITIONS("* *"), WEIGHT("mm.1", "MME", "h"), WEIGHT("mm.2", "h", "O"), NEED("mm.post_norm" W, "O"))},
    {"paddleocr", KEYS(PIXELS(NEEDS)), TENSORS(KIMI("4E"), POSITION_GRID), .marker = "<|IMAGE_START|>"},
    {"dots_ocr", KEYS(SHUFFLED, PIXELS(NEEDS)), TENSORS(VIT, DOTS_MERGER), .marker = "<|img|>"},
    {"dots3note_v", KEYS(SHUFFLE("spatial_merge_size"), PIXELS(NEEDS), NEEDS("expert_used_count", U32)),
     .marker = "<|img|>",
     TENSORS(PATCHES, DOTS_MERGER,
             LAYERS(ALL(gk_usual_attention), UNLESS_HAS("ffn_gate_exps" W, FFN),
                    IF_HAS("ffn_gate_exps" W, WEIGHT("ffn_gate_inp", "E", "x"), NEED("ffn_{gate,up}_exps" W, "E f x"),
                           NEED("ffn_down_exps" W, "f E x"), MAY("exp_probs_b" W, "x"))))},
    {"deepseekocr", KEYS(OCR_KEYS), .rows = deepseek_ocr},
    {"deepseekocr2", KEYS(OCR_KEYS, NEEDS("attention.head_count_kv", U32)), .rows = deepseek_ocr},
    {"deepseek4v", KEYS(OWN_SCALE, NEEDS("image_min_pixels", U32)),
     TENSORS(DEEPSEEK4, NEED("v.token_embd.img_pad", "O"))},
    {"deepseek41v", KEYS(OWN_SCALE, NEEDS("image_min_pixels", U32)), TENSORS(DEEPSEEK4)},
    {"hunyuanvl", KEYS(SPATIAL(2), PIXELS(TAKES)),
     TENSORS(VIT, POSITIONS("*"), NEED("mm.pre_norm" W, "E"), NEED("mm.0" W, "M M E c", GK_ROW_FLOAT),
             NEED("mm.0.bias", "c"),
             NEED("mm.2" W, "1 1 c h", GK_ROW_FLOAT), NEED("{mm.2.bias,v.image_newline}", "h"),
             LINEAR("mm.model.fc", "h", "O"),
             NEED("mm.{post_norm.weight,image_begin,image_end}", "O"), MAY("v.view_seperator"))},
    {"step3vl", KEYS(SCALE(4), EDGE), .marker = "<im_start>",
     TENSORS(VIT, POSITION_GRID, NEED("mm.0" W, "3 3 E c"), NEED("mm.1" W, "3 3 c h"), MAY("mm.{0,1}.bias"),
             WEIGHT("mm.model.fc", "h", "O"))},
    {"inkling2v", KEYS(SHUFFLE("spatial_merge_size")), .marker = "<|content_image|>",
     TENSORS(VIT, CLASS, POSITION_GRID, NEED("v.{class_position_embd.weight,pre_ln.weight,pre_ln.bias}", "E"),
             ANY_LINEAR("mm.1", "MME", "h"),
             ANY_LINEAR("mm.2", "h", "O"))},
    {"muse-glimmer", KEYS(SPATIAL(2)), .marker = "<|image_start|>",
     TENSORS(VIT, POSITION_ROWS, WEIGHT("mm.0", "MME", "c"), WEIGHT("mm.1", "c", "h"), WEIGHT("mm.2", "h", "O"))},
    {"sensenova_u1", KEYS(PAIRS(TAKES), PIXELS(NEEDS)), .output = "J", .marker = "<img>",
     TENSORS(PATCHES, NEED("v.patch_embd.bias"), ANY_LAYERS, NEED("mm.0" W, "2 2 E J"), NEED("mm.0.bias", "J"))},
    {"yasa2", TENSORS(NEED("v.patch_embd" W), ANY_LAYERS, MAY("v.{patch_ln,backbone_ln}" WB),
                      MAY("v.{vision_pos_embed,stage.*}"),
                      ANY_LINEAR("mm.0", "*", "h"), ANY_LINEAR("mm.2", "h", "O"))},
    {"granite4_vision", .output = "FJ",
     KEYS(NEEDS("projector.spatial_offsets", I32S, .letter = 'F'), NEEDS("projector.query_side", U32),
          NEEDS("projector.window_side", U32)),
     TENSORS(PATCHES, POSITIONS("*"), LAYERS(LAYER_NORMS, SEPARATE_QKV, ATTENTION_OUTPUT, FFN), NEED("v.image_newline"),
             EACH("v.proj_blk.#.", "F", NEED("{img_pos,query}"),
                  NEED("{linear,norm,post_norm,ffn_up,ffn_down,ffn_norm}" WB),
                  NEED("{self,cross}_attn_{q,k,v,out,norm}" WB)))},
    {0},
};
// clang-format on
