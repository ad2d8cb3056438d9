/* The targets that read a checkpoint: its configuration, index and tables of tensors, and its tokenizer. */
#include "libgguf/base/checked.h"
#include "libgguf/tokenizer/tokenizer.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

#include <ggufkit/convert.h>

static void hear(void *context, const char *message)
{
    (void)context;
    require_message(message);
}

static void read_and_close(gk_model *model)
{
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        uint8_t end[70]; /* starts inside a weight */
        const size_t n = gk_min(tensor->n_bytes, sizeof end);
        gk_error err;
        succeeded(gk_model_read(model, tensor, tensor->n_bytes - n, end, n, &err), &err);
    }
    gk_model_close(model);
}

/* A checkpoint is sound if either its language model or its projector opens. */
bool fuzz_safetensors(const uint8_t *data, size_t size)
{
    bundle files;
    bundle_open(&files, data, size);
    const gk_checkpoint_options options = {.size = sizeof options, .transport = &files.transport, .warn = hear};
    gk_model *model;
    gk_checkpoint *checkpoint = NULL;
    gk_error err;
    const bool is_sound = succeeded(gk_checkpoint_open(BUNDLE_FOLDER, &options, &model, &err), &err) ||
                          (succeeded(gk_checkpoint_load(BUNDLE_FOLDER, &options, &checkpoint, &err), &err) &&
                           succeeded(gk_checkpoint_model(checkpoint, GK_COMPONENT_PROJECTOR, &model, &err), &err));
    gk_checkpoint_free(checkpoint);
    if (is_sound)
        read_and_close(model);
    return is_sound;
}

bool fuzz_tokenizer(const uint8_t *data, size_t size)
{
    static const char *const classes[] = {NULL, "Qwen2Tokenizer", NULL, NULL, "GPT2Tokenizer"};
    bundle files;
    bundle_open(&files, data, size);
    gk_folder folder = {.path = BUNDLE_FOLDER, .transport = &files.transport, .warn = hear};
    json_t *config;
    gk_writer *writer;
    gk_error err;
    REQUIRE(gk_writer_new(&writer, NULL) == GK_OK);
    bool is_sound = succeeded(gk_folder_json(&folder, "config.json", GK_OPTIONAL, &config, &err), &err);
    const gk_tokenizer_request request = {.folder = &folder,
                                          .config = config,
                                          .model_type = size % 7 ? "other" : "gemma4",
                                          .default_class = classes[size % GK_COUNT_OF(classes)],
                                          .strips_blanks = size % GK_COUNT_OF(classes) == 3,
                                          .n_rows = 400};
    is_sound = is_sound && succeeded(gk_tokenizer_import(&request, writer, &err), &err);
    REQUIRE(!is_sound || gk_writer_layout(writer, NULL, NULL) == GK_OK);
    gk_writer_free(writer);
    json_decref(config);
    gk_folder_close(&folder);
    return is_sound;
}
