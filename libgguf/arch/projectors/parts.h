/* The notation of this folder, and the parts that several types share. The facts here and in the types' files are
 * llama.cpp's, from tools/mtmd/mtmd-model.cpp and tools/mtmd/models/ at commit f5e6915.
 *
 * These letters come from keys: E is embedding_length, L block_count, H head_count, G head_count_kv, D the length of a
 * head, J projection_dim, P patch_size, I image_size, T the patches of such an image, and M the patches that are merged
 * along each side. */
#ifndef GK_LIBGGUF_ARCH_PROJECTORS_PARTS_H
#define GK_LIBGGUF_ARCH_PROJECTORS_PARTS_H

#include "libgguf/arch/projectors/projector.h"

// clang-format off
#define KEYS(...) .keys = (const gk_projector_key[]){__VA_ARGS__, {0}}
#define ROWS(...) ((const gk_projector_row[]){__VA_ARGS__, {0}})
#define TENSORS(...) .rows = ROWS(__VA_ARGS__)

/* A required key and an optional one. Other fields of the row may follow the kind. */
#define NEEDS(key, ...) {.required = true, .name = key, .kind = GK_KIND_##__VA_ARGS__}
#define TAKES(key, ...) {.name = key, .kind = GK_KIND_##__VA_ARGS__}

/* Required tensors and optional ones. A shape may follow the name. */
#define NEED(...) {.name = __VA_ARGS__}
#define MAY(...) {.flags = GK_ROW_OPTIONAL, .name = __VA_ARGS__}
#define ALIKE(...) {.flags = GK_ROW_ALIKE, .name = __VA_ARGS__}
#define W ".weight"
#define WB ".{weight,bias}"

#define WEIGHT(stem, in, out) NEED(stem W, in " " out)
#define LINEAR(stem, in, out) WEIGHT(stem, in, out), NEED(stem ".bias", out)
#define ANY_LINEAR(stem, in, out) WEIGHT(stem, in, out), MAY(stem ".bias", out)
#define MLP(first, in, second) LINEAR(first, in, "h"), LINEAR(second, "h", "O")

#define ALL(rows) {.name = "", .group = (rows)}
#define UNDER(prefix, ...) {.name = prefix, .group = ROWS(__VA_ARGS__)}
#define EACH(prefix, n, ...) {.name = prefix, .count = n, .group = ROWS(__VA_ARGS__)}
#define LAYERS(...) EACH("$.blk.#.", "L", __VA_ARGS__)
#define WHILE(prefix, tensor, ...) {.name = prefix, .probe = tensor, .group = ROWS(__VA_ARGS__)}
#define IF_HAS(tensor, ...) WHILE("", tensor, __VA_ARGS__)
#define UNLESS_HAS(tensor, ...) {.name = "", .probe = tensor, .negated = true, .group = ROWS(__VA_ARGS__)}
#define IF(test, ...) {.name = "", .when = (test), .group = ROWS(__VA_ARGS__)}
#define UNLESS(test, ...) {.name = "", .when = (test), .negated = true, .group = ROWS(__VA_ARGS__)}

#define QKV "attn_{q,k,v}"
#define CLAMPS(stem) MAY(stem ".{input,output}_{min,max}", "1")

/* A layer's attention as the usual graph runs it, and its feed-forward block. */
#define SEPARATE_QKV \
    WEIGHT("attn_q", "E", "HD"), ALIKE("attn_q.bias", "HD"), WEIGHT("attn_{k,v}", "E", "GD"), \
    ALIKE("attn_{k,v}.bias", "GD")
#define ATTENTION_OUTPUT WEIGHT("attn_out", "HD", "E"), ALIKE("attn_out.bias", "E")
#define LAYER_NORMS ALIKE("ln{1,2}" WB, "E")
#define FFN_OF(up, down) \
    WEIGHT(up, "E", "f"), ALIKE(up ".bias", "f"), ALIKE("ffn_gate" W, "E f"), ALIKE("ffn_gate.bias", "f"), \
    WEIGHT(down, "f", "E"), ALIKE(down ".bias", "E")
#define FFN FFN_OF("ffn_up", "ffn_down")

/* What the loader takes from any layer that has it. */
#define OPTIONAL_LAYER \
    MAY("{attn_q,attn_k,attn_v,attn_qkv,ln1,ln2,ffn_gate}" WB), MAY("{attn_out,ffn_up,ffn_down}.bias"), \
    MAY("{attn_q_norm,attn_k_norm,ls1,ls2,out_scale,attn_post_norm,ffn_post_norm}" W), MAY("attn_sinks")

/* Layers that only the loader describes here, and layers that the usual graph runs. */
#define ANY_LAYERS LAYERS(ALL(gk_any_layer))
#define TRANSFORMER LAYERS(ALL(gk_usual_attention), ALL(gk_usual_ffn))

/* The convolutions of the Mimi codec's encoder or decoder. */
#define SEANET(prefix, stages) \
    NEED(prefix "seanet.conv_{in,out}" WB), NEED(prefix "seanet.blk.{" stages "}.{res_conv1,res_conv2,scale_conv}" WB)
// clang-format on

extern const gk_projector_row gk_any_layer[], gk_usual_attention[], gk_usual_ffn[];
extern const gk_projector gk_vision_projectors[], gk_audio_projectors[], gk_speech_projectors[];

#endif
