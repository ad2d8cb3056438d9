/* Checks the prism.hadamard keys, which list the weights that were stored rotated. llama.cpp rotates their inputs to
 * match. The facts are llama.cpp's, from src/llama-model.cpp at commit f5e6915. */
#include "libgguf/arch/roles.h"
#include "libgguf/check/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define KEY(name) "prism.hadamard." name
#define EMBEDDING "token_embd.weight"
#define REFUSE(r, name, ...) GK_REPORT_KEY((r)->check, GK_RULE_BAD_HYPERPARAMETER, KEY(name), __VA_ARGS__)

/* The weights of a layer whose inputs llama.cpp can rotate. */
static const char *const rotatable[] = {
    "attn_q",         "attn_k",       "attn_v",         "attn_qkv",      "attn_gate",        "attn_output",
    "ffn_gate",       "ffn_up",       "ffn_down",       "ffn_gate_exps", "ffn_up_exps",      "ffn_down_exps",
    "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", "ssm_out",       "ffn_gate_up_exps",
};

typedef struct rotation {
    gk_model_check *check;
    uint64_t block;
    bool has_signs;  /* whether each row length needs a vector of signs */
    gk_names widths; /* the row lengths that have signs, each as its four bytes */
    gk_names names;  /* the weights listed so far */
} rotation;

static bool is_rotatable(const char *name)
{
    if (gk_layer_of(name) < 0)
        return strcmp(name, "output.weight") == 0;
    return gk_is_weight_among(name, rotatable, GK_COUNT_OF(rotatable));
}

/* sign_values holds one vector after another, and sign_widths their lengths. */
static gk_status check_signs(rotation *r, gk_error *err)
{
    gk_array widths, signs;
    if (!gk_value_array(gk_check_key(r->check, KEY("sign_widths"), GK_KIND_INTEGERS, true), &widths) ||
        !gk_value_array(gk_check_key(r->check, KEY("sign_values"), GK_KIND_INTEGERS, true), &signs))
        return GK_OK;
    uint64_t total = 0;
    for (gk_value item; gk_array_next(&widths, &item);) {
        const uint64_t width = gk_value_uint_or(&item, 0);
        if (width == 0 || width % r->block != 0 ||
            gk_names_find(&r->widths, item.bytes, item.n_bytes) != GK_NOT_FOUND) {
            REFUSE(r, "sign_widths", "each must be a different positive multiple of the block size, %" PRIu64,
                   r->block);
            return GK_OK;
        }
        GK_TRY(gk_names_put(&r->widths, item.bytes, item.n_bytes, 0, err));
        total += width;
    }
    r->has_signs = true;
    if (total != signs.count)
        REFUSE(r, "sign_values", "its length is %zu, but sign_widths adds up to %" PRIu64, signs.count, total);
    for (gk_value item; gk_array_next(&signs, &item);) {
        int32_t sign; /* llama.cpp reads the bytes of a u32 as an i32 too */
        memcpy(&sign, item.bytes, sizeof sign);
        if (sign != 1 && sign != -1) {
            REFUSE(r, "sign_values", "it holds %" PRId32 ", and a sign must be 1 or -1", sign);
            break;
        }
    }
    return GK_OK;
}

/* Returns why llama.cpp cannot rotate a weight, or NULL if it can. A NULL `weight` is one that the model lacks. */
static const char *fault_of(const rotation *r, const gk_tensor *weight, bool is_inverse)
{
    if (!weight)
        return "is not in the model";
    if (is_inverse ? strcmp(weight->name, EMBEDDING) != 0 : !is_rotatable(weight->name))
        return "is not one that llama.cpp can rotate in this way";
    if (gk_names_find(&r->names, weight->name, strlen(weight->name)) != GK_NOT_FOUND)
        return "is listed twice";
    if (weight->shape[0] % r->block != 0)
        return "has rows that are not whole blocks of block_size";
    const uint32_t width = (uint32_t)weight->shape[0];
    if (r->has_signs && gk_names_find(&r->widths, (const char *)&width, sizeof width) == GK_NOT_FOUND)
        return "has a row length that is not in sign_widths";
    return NULL;
}

static gk_status check_weights(rotation *r, const char *key, bool is_inverse, gk_error *err)
{
    gk_array names;
    if (!gk_value_array(gk_check_key(r->check, key, is_inverse ? GK_KIND_LABELS : GK_KIND_STRINGS, !is_inverse),
                        &names))
        return GK_OK;
    if (names.count == 0 && !is_inverse)
        GK_REPORT_KEY(r->check, GK_RULE_BAD_HYPERPARAMETER, key, "it is empty");
    gk_string text;
    for (gk_value item; gk_array_next(&names, &item) && gk_value_string(&item, &text);) {
        char name[128];
        snprintf(name, sizeof name, "%.*s", GK_SHOWN(text));
        const gk_tensor *weight = gk_outline_find_tensor(r->check->outline, name);
        const char *fault = fault_of(r, weight, is_inverse);
        if (fault) {
            GK_REPORT_KEY(r->check, GK_RULE_BAD_HYPERPARAMETER, key, "tensor '%s' %s", name, fault);
            break;
        }
        GK_TRY(gk_names_put(&r->names, weight->name, strlen(weight->name), 0, err));
    }
    return GK_OK;
}

static gk_status check_rotation(rotation *r, bool is_tied, gk_error *err)
{
    gk_model_check *check = r->check;
    if (!(check->hparams.arch->traits & GK_ARCH_HADAMARD))
        REFUSE(r, "version", "llama.cpp cannot run rotated weights in this architecture");
    gk_check_choice(check, KEY("transform"), "normalized-sylvester-walsh-hadamard", true);
    gk_check_choice(check, KEY("axis"), "input-last-dimension", true);
    gk_check_key(check, KEY("gdn_v_grouped"), GK_KIND_BOOL, false);
    const gk_value *sign_mode = gk_check_choice(check, KEY("sign_mode"), "identity, explicit", true);
    if (!gk_value_uint(gk_check_key(check, KEY("block_size"), GK_KIND_U32, true), &r->block))
        return GK_OK;
    if (r->block == 0 || (r->block & (r->block - 1))) {
        REFUSE(r, "block_size", "it is %" PRIu64 ", and must be a power of two", r->block);
        return GK_OK;
    }
    if (gk_value_is(sign_mode, "explicit"))
        GK_TRY(check_signs(r, err));
    GK_TRY(check_weights(r, KEY("weight_names"), false, err));
    GK_TRY(check_weights(r, KEY("inverse_weight_names"), true, err));

    const bool shares_rotated_embedding = gk_names_find(&r->names, EMBEDDING, strlen(EMBEDDING)) != GK_NOT_FOUND &&
                                          !gk_outline_find_tensor(check->outline, "output.weight");
    if (is_tied != shares_rotated_embedding)
        REFUSE(r, "tied_output", "it must be true exactly if " EMBEDDING " is rotated and there is no output.weight");
    return GK_OK;
}

gk_status gk_check_hadamard(gk_model_check *check, gk_error *err)
{
    rotation r = {.check = check};
    bool is_tied = false;
    uint64_t version;
    gk_value_bool(gk_check_key(check, KEY("tied_output"), GK_KIND_BOOL, false), &is_tied);
    /* Without a version, llama.cpp ignores the list and treats the rotated weights as plain ones. */
    const bool is_rotated = is_tied || gk_outline_value(check->outline, KEY("weight_names"));
    if (!gk_value_uint(gk_check_key(check, KEY("version"), GK_KIND_U32, is_rotated), &version))
        return GK_OK;
    if (version != (is_tied ? 2 : 1)) {
        REFUSE(&r, "version", "it is %" PRIu64 ", and must be 2 with tied_output and 1 without", version);
        return GK_OK;
    }
    const gk_status status = check_rotation(&r, is_tied, err);
    gk_names_free(&r.widths);
    gk_names_free(&r.names);
    return status;
}
