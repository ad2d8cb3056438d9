/* Measures each matrix's sensitivity: the KL divergence that an error in its outputs causes, over the relative squared
 * size of that error. A short sample of the text runs from the matrix's stage to the logits, with noise added to that
 * one product, so each matrix takes half a pass over the sample on average. */
#ifndef GK_QUANT_MEASURE_PROBE_H
#define GK_QUANT_MEASURE_PROBE_H

#include "quant/measure/inputs.h"

typedef struct gk_probe gk_probe;

/* Loads the model of an open session once more, for the sample. Call it before that session chooses its device. Close
 * *out even if this fails. */
gk_status gk_probe_open(gk_session *text, gk_probe **out, gk_error *err);

/* Accepts NULL. */
void gk_probe_close(gk_probe *probe);

/* What a stage adds to the `done` of the text's session. */
uint64_t gk_probe_work(const gk_probe *probe, const gk_inputs *inputs, size_t stage);

/* Sets the sensitivity of a stage's inputs. It stays 0 outside the layers, and where the logits do not depend on the
 * matrix. Stages come in rising order, once the text is written and every weight is present. */
gk_status gk_probe_stage(gk_probe *probe, gk_inputs *inputs, size_t stage, gk_error *err);

#endif
