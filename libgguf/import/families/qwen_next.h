/* What Qwen3.5 shares with Qwen4-Exp. */
#ifndef GK_LIBGGUF_IMPORT_FAMILIES_QWEN_NEXT_H
#define GK_LIBGGUF_IMPORT_FAMILIES_QWEN_NEXT_H

#include "libgguf/import/families/recurrent.h"

/* For a family's hooks. gk_qwen_write_layers() also gives the layers, with those for prediction. */
gk_status gk_qwen_write_net(gk_import *job, gk_error *err);
gk_status gk_qwen_write_layers(gk_import *job, gk_layers *layers, gk_error *err);
const char *gk_qwen_rename(const gk_import *job, const char *name, char buffer[GK_NAME_BYTES]);

extern const gk_tensor_map gk_qwen_norms[];      /* and the tensors that only a prediction layer has */
extern const gk_tensor_map gk_qwen_tiled_net[];  /* the delta net, from Qwen3.5 on */
extern const gk_tensor_map gk_qwen_joined_net[]; /* its input projections, joined in pairs */
extern const gk_key_map gk_qwen_net_keys[];
extern const gk_key_map gk_qwen_expert_keys[];

// clang-format off
#define GK_QWEN_DEFAULTS                                                                                             \
    GK_JSON("max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "head_dim": 256, "linear_conv_kernel_dim": 4,    \
            "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,                    \
            "linear_num_value_heads": 32, "full_attention_interval": 4)
#define GK_QWEN_SECTIONS GK_JSON(, "mrope_section": [11, 11, 10])
#define GK_QWEN_FIXED                                                                                                \
    GK_SILU GK_JSON(, "decoder_sparse_step": 1, "mlp_only_layers": [], "norm_topk_prob": true,                       \
                    "attn_output_gate": true, "use_sliding_window": false, "mtp_use_dedicated_embeddings": false)
#define GK_QWEN_NET .tokenizer_class = "Qwen2Tokenizer", .has_own_layers = true, .rename = gk_qwen_rename
// clang-format on

#endif
