/* Editing, splitting and merging a model: plans that copy every tensor's bytes as they are.
 *
 *     const gk_change changes[] = {{.kind = GK_CHANGE_SET, .name = "general.name", .value = "Tiny"}};
 *     gk_rewrite_options options = {
 *         .size = sizeof options, .changes = changes, .n_changes = 1, .change_size = sizeof(gk_change)};
 *     gk_plan *plan;
 *     if (gk_plan_rewrite(model, "out.gguf", &options, &plan, &err) == GK_OK) {
 *         status = gk_plan_run(plan, NULL, NULL, &err);
 *         gk_plan_free(plan);
 *     }
 *
 * Such a plan is read, run and freed like any other, and has one output, of the type COPY. It runs on the caller's
 * thread with no backend, counts its progress in bytes, and keeps no work for a later run. */
#ifndef GGUFKIT_REWRITE_H
#define GGUFKIT_REWRITE_H

#include <ggufkit/quantize.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each is an option of `ggufkit edit`, and takes the same text, as a name and a value. */
typedef enum gk_change_kind {
    GK_CHANGE_SET = 1,           /* "KEY" or "KEY[INDEX]", and "[TYPE:]VALUE" */
    GK_CHANGE_SET_FILE = 2,      /* "KEY" and "PATH" */
    GK_CHANGE_DELETE = 3,        /* "KEY" alone. In this and the next three, a * stands for any text. */
    GK_CHANGE_RENAME_KEY = 4,    /* "OLD" and "NEW" */
    GK_CHANGE_RENAME_TENSOR = 5, /* "OLD" and "NEW" */
    GK_CHANGE_DROP_TENSOR = 6,   /* "NAME" alone */
    GK_CHANGE_ALIGN = 7,         /* a value alone, which is a power of two: "64" or "4KiB" */
} gk_change_kind;

/* What a kind does not take is NULL. A later release may add fields, for which zero is the default. */
typedef struct gk_change {
    gk_change_kind kind;
    const char *name;
    const char *value;
} gk_change;

/* The plan keeps no pointer into this. */
typedef struct gk_rewrite_options {
    size_t size;    /* sizeof(gk_rewrite_options) */
    uint64_t flags; /* GK_PLAN_REPLACE, GK_PLAN_NO_CHECK, GK_PLAN_KEEP_SPLIT and GK_PLAN_METADATA_SHARD */

    const gk_change *changes; /* made in order; one that matches nothing is an error */
    size_t n_changes;
    size_t change_size; /* sizeof(gk_change), if there are any */

    uint64_t max_shard_bytes; /* as in gk_plan_options */
    uint64_t max_shard_tensors;
} gk_rewrite_options;

/* Plans a copy, in one file unless the options ask for shards. Keys and tensors keep their order. The input's faults
 * are warnings, but a change that adds one fails, unless GK_PLAN_NO_CHECK is set. `options` may be NULL. With a NULL
 * `output` the plan can only be read. The model must outlive the plan. On failure *out is NULL. */
GK_API gk_status gk_plan_rewrite(const gk_model *model, const char *output, const gk_rewrite_options *options,
                                 gk_plan **out, gk_error *err);

/* As gk_plan_rewrite(), but over the model's own files, which must be local and not compressed. However a run ends,
 * they hold either the old model or the new one, so this fails if more than one shard would change. Open the model
 * again to see the result. */
GK_API gk_status gk_plan_rewrite_in_place(const gk_model *model, const gk_rewrite_options *options, gk_plan **out,
                                          gk_error *err);

/* What the changes did to one key or tensor. The plan owns it, and later releases may add fields at its end. */
typedef struct gk_planned_change {
    const char *action; /* "set", "add", "delete", "rename-key", "rename-tensor" or "drop-tensor" */
    const char *name;
    const char *new_name; /* or NULL */
    char type[16];        /* of a key that is set or added, such as "u32" or "string[]"; otherwise empty */
} gk_planned_change;

/* Returns NULL past the last, and for a plan that quantizes. */
GK_API const gk_planned_change *gk_plan_change(const gk_plan *plan, size_t index);

typedef enum gk_method {
    GK_METHOD_COPY = 0,      /* every file is written under a new name; the other methods work in place */
    GK_METHOD_UNCHANGED = 1, /* nothing needs to be written */
    GK_METHOD_PATCH = 2,     /* one write changes one sector of one file */
    GK_METHOD_REPLACE = 3,   /* a changed copy of one file takes that file's name */
} gk_method;

/* Returns how a run writes the output. Sets *file to the number of the file that is patched or replaced, and
 * *patch_bytes to the length of the patch. Each is 0 where it does not apply. */
GK_API gk_method gk_plan_method(const gk_plan *plan, size_t *file, size_t *patch_bytes);

typedef struct gk_merge_options {
    size_t size;    /* sizeof(gk_merge_options) */
    uint64_t flags; /* GK_PLAN_REPLACE and GK_PLAN_NO_CHECK */
    bool dry_run;   /* make the checks and fill in the result, but change no file */

    /* Either may be NULL. Both are called on the caller's thread. `progress` counts bytes, and returns false to stop.
     */
    bool (*progress)(void *context, uint64_t done, uint64_t total);
    void (*warn)(void *context, const char *message);
    void *context;
} gk_merge_options;

/* The caller sets `size`, so that later releases may add fields at the end. */
typedef struct gk_merge_result {
    size_t size; /* sizeof(gk_merge_result) */
    uint64_t bytes;
    size_t n_tensors, n_shards;
    size_t n_resumed; /* the shards that earlier calls had merged */
} gk_merge_result;

/* Merges the set that `shard` belongs to, and deletes each shard once its data is on the disk in the output, so the
 * disk needs room for only one shard more. However a call ends, each byte is in a shard or in a partial file beside the
 * output, and the same call goes on from there, even if `shard` itself is gone. `options` may be NULL. */
GK_API gk_status gk_merge_and_delete(const char *shard, const char *output, const gk_merge_options *options,
                                     gk_merge_result *result, gk_error *err);

/* Fails if such a merge to `output` was begun and is not finished. */
GK_API gk_status gk_merge_check_finished(const char *output, gk_error *err);

#ifdef __cplusplus
}
#endif

#endif
