/* A checkpoint's folder, its configuration and its family. */
#ifndef GK_LIBGGUF_IMPORT_CHECKPOINT_CHECKPOINT_H
#define GK_LIBGGUF_IMPORT_CHECKPOINT_CHECKPOINT_H

#include "libgguf/import/families/family.h"

#define GK_ADAPTER_FILE "adapter_config.json"
#define GK_MODULES_FILE "modules.json"
#define GK_TRANSFORMER_FILE "sentence_bert_config.json"
#define GK_SENTENCE_FILE "config_sentence_transformers.json"
#define GK_EMBEDDING_FILE "embedding_config.json"
#define GK_ROTATIONS_FILE "hadamard_packing.json"
#define GK_CARD_FILE "README.md"
#define GK_MERGE_ADVICE "merge it into its base model first, with PEFT's merge_and_unload()"

struct gk_checkpoint {
    gk_checkpoint_options options; /* none of their lists is NULL */
    json_t *strings;               /* the copies that the options and the folder's path point to */
    const char **lists[3];         /* the copies of the options' lists */
    gk_folder folder;
    const gk_family *family;
    json_t *document; /* config.json */
    gk_config config; /* the language model's part of it, with the family's defaults */
    json_t *defaults; /* the family's, parsed */
    json_t *fixed;
    json_t *settings;  /* the user's changes to it, each of which something must read */
    bool has_own_code; /* the checkpoint brings a Python class of its own for the model */

    gk_buffer inputs; /* identifies the local files that no output may replace */
};

/* options.c: makes a checkpoint of a folder and the options, and reads no file. Free *out even if this fails. */
gk_status gk_checkpoint_start(const char *source, const gk_checkpoint_options *options, gk_checkpoint **out,
                              gk_error *err);

/* recognition.c: sets the family from the document. */
gk_status gk_checkpoint_recognize(gk_checkpoint *c, gk_error *err);

/* members.c: reads the configuration anew, as a family describes it. */
gk_status gk_checkpoint_take_family(gk_checkpoint *c, const gk_family *family, gk_error *err);

/* fixed.c */
gk_status gk_checkpoint_check_fixed(const gk_checkpoint *c, gk_error *err);

/* unread.c: checks the members of config.json that nothing has read. Call it once the model is described. */
gk_status gk_checkpoint_check_config(gk_checkpoint *c, gk_error *err);

/* Fails for the unread members of `file` that are known to change the computation. For those that are not
 * known to be harmless either, it fails if `is_strict`, and warns if not. An error leaves the file to the caller. */
gk_status gk_checkpoint_check_unread(const gk_checkpoint *c, const char *file, const gk_config *config, bool is_strict,
                                     gk_error *err);
bool gk_member_is_harmless(const char *key, const json_t *value);

/* ---- overrides.c: the user's changes to the configuration, each of the form KEY=VALUE ---- */

/* Sets the member, removes the other spellings that would be read in its place, and notes the setting in the object
 * `applied`. Setting an existing member to null only leaves that member out, and does neither of those. */
gk_status gk_override_apply(json_t *document, const char *setting, json_t *applied, gk_error *err);

/* Refuses a setting of `applied` whose member is among `unread`, or inside one that is. */
gk_status gk_override_check(json_t *applied, const json_t *unread, const char *model_type, gk_error *err);

/* ---- extras.c: the optional files ---- */

gk_status gk_checkpoint_check_skipped_files(const gk_checkpoint *c, gk_error *err);

/* Whether the user has left a file out. */
bool gk_checkpoint_skips(const gk_checkpoint *c, const char *name);

/* Like gk_folder_blame(), and also says how to do without the file. */
gk_status gk_checkpoint_blame_extra(const gk_checkpoint *c, const char *name, gk_status status, gk_error *err);

/* ---- families/wrapper.c: checkpoints that hold encoders of images or sound beside the language model ---- */

/* If `name`, which may be NULL, is the class or model type of a wrapper that takes any language model, this returns a
 * name for gk_family_find() of the one in `document`. Otherwise it returns NULL. */
const char *gk_wrapper_text_type(const json_t *document, const char *name);

/* Gives the language model's configuration what the wrapper decides for it. */
gk_status gk_wrapper_adjust_config(gk_checkpoint *c, gk_error *err);

/* Marks the encoders' members as read, since they change nothing in the language model. */
void gk_wrapper_ignore_encoders(const gk_checkpoint *c);

/* Whether a tensor belongs to the projector. `name` has no prefix such as "model.". */
bool gk_is_encoder_tensor(const char *name);

/* ---- inputs.c ---- */

/* Fails, with advice, unless `source` is a folder or a URL. */
gk_status gk_checkpoint_check_source(const char *source, gk_error *err);

/* Warns of weights that are not in `store`, unless that is NULL. */
gk_status gk_checkpoint_list_inputs(gk_checkpoint *c, const gk_store *store, gk_error *err);
bool gk_checkpoint_has_file(const gk_checkpoint *c, const struct stat *file);

#endif
