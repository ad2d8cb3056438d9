/* Writing the file that quant/importance/covariance.h describes, a matrix at a time. */
#ifndef GK_QUANT_MEASURE_RECORD_H
#define GK_QUANT_MEASURE_RECORD_H

#include "libgguf/container/sink.h"
#include "quant/measure/input_sums.h"
#include "quant/measure/inputs.h"
#include "quant/measure/scratch.h"

/* Set the first four fields, and zero the rest. */
typedef struct gk_recorder {
    const gk_inputs *inputs;
    size_t first, end; /* the inputs that the file holds */
    bool has_covariance;

    gk_writer *writer; /* only for the layout; free it at the end */
    uint64_t bytes;

    /* Set one of these before any sums are put. */
    gk_sink *sink;
    const gk_scratch *scratch;
} gk_recorder;

/* Lays out the file. From the session it reads the text's name and the chunks' number and length. */
gk_status gk_record_declare(gk_recorder *record, const gk_session *session, gk_error *err);

/* The tensors of one input. That of its covariance is NULL if it has none of its own. */
typedef struct gk_recorded {
    const gk_tensor *sums, *counts, *plain_sums, *covariance;
} gk_recorded;
gk_recorded gk_record_tensors(const gk_recorder *record, size_t input);

/* Writes the finished sums of one matrix, for every weight that shares the input of number `owner`. */
gk_status gk_record_put(gk_recorder *record, size_t owner, uint64_t matrix, gk_input_sums *input, gk_error *err);

#endif
