/* The targets that read GGUF: a model, compressed or not, and an importance matrix or calibration file. */
#include "libgguf/base/checked.h"
#include "libgguf/container/model.h"
#include "libgguf/io/gzip.h"
#include "quant/feedback/feedback.h"
#include "quant/importance/imatrix.h"
#include "tests/fuzz/bundle.h"
#include "tests/fuzz/targets.h"

#include <ggufkit/layout.h>
#include <ggufkit/place.h>
#include <ggufkit/rewrite.h>

#include <string.h>

static void walk_value(const gk_value *value)
{
    gk_array array;
    gk_value item;
    if (!gk_value_array(value, &array))
        return;
    const size_t count = array.count;
    size_t n_taken = 0;
    for (; n_taken < 16 && gk_array_next(&array, &item); n_taken++)
        walk_value(&item);
    REQUIRE(n_taken == gk_min(count, 16));
}

/* Whatever opens can be read to its last byte. */
static void read_ends(const gk_model *model)
{
    for (size_t i = 0; i < gk_model_key_count(model); i++)
        walk_value(&gk_model_key(model, i)->value);
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        const gk_tensor *tensor = gk_model_tensor(model, i);
        REQUIRE(gk_model_find_tensor(model, tensor->name) == tensor);
        uint8_t last;
        gk_error err;
        const size_t n = tensor->n_bytes > 0;
        const gk_status status = gk_model_read(model, tensor, tensor->n_bytes - n, &last, n, &err);
        REQUIRE(succeeded(status, &err) || status == GK_ERR_UNSUPPORTED || status == GK_ERR_FORMAT);
    }
}

/* `choice` picks the options, since all of them for each input would be slow. */
static void place(const gk_model *model, size_t choice, gk_findings *findings)
{
    static const char *const modes[] = {"layer", "row", "tensor", "none"};
    static const char *const devices[] = {"CUDA0=1M", "CUDA1=700K", "Vulkan0=300K", NULL};
    const gk_place_options options = {.size = sizeof options,
                                      .flags = choice & 4 ? GK_PLACE_FIT : 0,
                                      .devices = devices + (choice >> 3 & 1),
                                      .split_mode = modes[choice & 3],
                                      .context = choice & 16 ? GK_PLACE_ALL : 256};
    gk_placement *placement;
    gk_error err;
    succeeded(gk_place(model, &options, findings, &placement, &err), &err);
    gk_placement_free(placement);
}

static void plan(const gk_model *model, size_t choice)
{
    static const char *const mixes[] = {"Q4_K_M", "Q8_0", "IQ2_M"};
    const gk_plan_options options = {.size = sizeof options,
                                     .type = mixes[choice % GK_COUNT_OF(mixes)],
                                     .flags = choice & 1 ? GK_PLAN_NO_CHECK | GK_PLAN_ALLOW_REQUANTIZE : 0};
    gk_plan *made;
    gk_error err;
    succeeded(choice % 5 ? gk_plan_create(model, NULL, &options, &made, &err)
                         : gk_plan_rewrite(model, NULL, NULL, &made, &err),
              &err);
    gk_plan_free(made);
}

bool fuzz_gguf(const uint8_t *data, size_t size)
{
    bundle files;
    bundle_open(&files, data, size);
    gk_findings *findings = new_findings();
    gk_model *model;
    gk_error err;
    succeeded(gk_model_open_checked(files.files[0].url, &files.transport, findings, &model, &err), &err);
    const bool has_errors = gk_findings_count(findings, GK_SEVERITY_ERROR) > 0;
    const gk_condition condition = model ? gk_model_condition(model) : GK_CONDITION_BROKEN;
    if (condition != GK_CONDITION_BROKEN)
        succeeded(gk_check_layout(model, NULL, findings, &err), &err);
    gk_model_close(model);

    const bool opens = succeeded(gk_model_open_with(files.files[0].url, &files.transport, &model, &err), &err);
    REQUIRE(opens == (condition == GK_CONDITION_SOUND));
    if (opens) {
        const size_t choice = size + files.files[0].n_filler;
        read_ends(model);
        place(model, choice, findings);
        plan(model, choice);
    }
    gk_model_close(model);
    finish_findings(findings);
    return opens && !has_errors;
}

/* Reading in any order gives the same bytes. */
static bool inflates(gk_source *source)
{
    gk_error err;
    if (!succeeded(gk_gzip_unpack(source, &err), &err) || !source->gzip ||
        !succeeded(gk_gzip_measure(source, 0, 0, &err), &err))
        return false;
    uint8_t first[64];
    uint8_t again[sizeof first];
    const size_t n = gk_min(source->size, sizeof first);
    const uint64_t span = source->size - n;
    REQUIRE(gk_source_read(source, span / 2, first, n, NULL) == GK_OK);
    gk_gzip_share(source, 8); /* forgets what it has inflated */
    REQUIRE(gk_source_read(source, span, again, n, NULL) == GK_OK);
    REQUIRE(gk_source_read(source, span / 2, again, n, NULL) == GK_OK && memcmp(first, again, n) == 0);
    return true;
}

bool fuzz_gzip(const uint8_t *data, size_t size)
{
    bundle files;
    bundle_open(&files, data, size);
    gk_source source;
    const bool is_sound =
        gk_source_open(&source, files.files[0].url, &files.transport, NULL) == GK_OK && inflates(&source);
    gk_source_close(&source);

    gk_model *model;
    gk_error err;
    if (succeeded(gk_model_open_with(files.files[0].url, &files.transport, &model, &err), &err))
        read_ends(model);
    gk_model_close(model);
    return is_sound;
}

/* Reads and factorises the first covariance that a calibration file has for the model. */
static void calibrate(gk_plan_options options)
{
    options.calibration = options.imatrix;
    options.imatrix = NULL;
    gk_plan *made;
    gk_error err;
    if (!succeeded(gk_plan_create(fixed_model(), NULL, &options, &made, &err), &err))
        return;
    size_t step = 0;
    while (step < made->n_steps && !made->steps[step].covariance)
        step++;
    if (step < made->n_steps) {
        const uint64_t *shape = made->steps[step].source->shape;
        float importance[64];
        bool usable;
        REQUIRE(shape[0] <= GK_COUNT_OF(importance));
        succeeded(gk_feedback_importance(made, step, shape[2] - 1, importance, &usable, &err), &err);
    }
    gk_plan_free(made);
}

bool fuzz_imatrix(const uint8_t *data, size_t size)
{
    bundle files;
    bundle_open(&files, data, size);
    const gk_plan_options options = {
        .size = sizeof options, .type = "Q4_0", .imatrix = files.files[0].url, .transport = &files.transport};
    gk_imatrix *imatrix;
    gk_error err;
    if (!succeeded(gk_imatrix_open(options.imatrix, options.transport, NULL, &imatrix, &err), &err))
        return false;
    for (const gk_imatrix_entry *entry = imatrix->entries; entry < imatrix->entries + imatrix->n_entries; entry++) {
        float last = 0;
        REQUIRE(gk_imatrix_find(imatrix, entry->name) == entry);
        REQUIRE(!entry->n_values || gk_imatrix_read(imatrix, entry, entry->n_values - 1, 1, &last, NULL) == GK_OK);
        REQUIRE(last >= 0);
    }
    gk_imatrix_close(imatrix);
    calibrate(options);

    gk_plan *made;
    const bool suits = succeeded(gk_plan_create(fixed_model(), NULL, &options, &made, &err), &err);
    gk_plan_free(made);
    return suits;
}
