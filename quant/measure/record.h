/* Writing the file that quant/importance/covariance.h describes, a matrix at a time. */
#ifndef GK_QUANT_MEASURE_RECORD_H
#define GK_QUANT_MEASURE_RECORD_H

#include "quant/measure/input_sums.h"
#include "quant/measure/inputs.h"

/* Where the file goes: to `path`, whole or not at all; or, if that is NULL, into the open file `scratch`. */
typedef struct gk_record_target {
    const char *path;
    gk_output_options options;
    int scratch;
    const char *scratch_folder; /* for messages */
} gk_record_target;

#define GK_SCRATCH_NAME "the scratch file for calibration, in %s"

/* Set the first three fields, and zero the rest. */
typedef struct gk_recorder {
    const gk_record_target *target;
    const gk_inputs *inputs;
    bool has_covariance;

    gk_writer *writer; /* free it at the end, which discards an unfinished file */
    uint64_t bytes;
} gk_recorder;

/* Reserves the file's space. From the session it reads the text's name and the chunks' number and length. */
gk_status gk_record_open(gk_recorder *record, const gk_session *session, gk_error *err);

/* Finishes the sums of one matrix, and writes them for every weight that shares the input of number `owner`. */
gk_status gk_record_put(gk_recorder *record, size_t owner, uint64_t matrix, gk_input_sums *input, gk_error *err);

gk_status gk_record_finish(gk_recorder *record, gk_error *err);

#endif
