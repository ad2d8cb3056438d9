/* A copy of a model that libllama cannot open, such as a checkpoint or a URL, in a scratch file. Its layers' large
 * matrices are holes, except while they are in use. */
#ifndef GK_QUANT_MEASURE_STAGING_H
#define GK_QUANT_MEASURE_STAGING_H

#include "quant/measure/scratch.h"

/* Set the folder of `file`, and zero the rest. The functions below do nothing with one that was never opened. */
typedef struct gk_staging {
    gk_scratch file;
    const gk_model *model;
    gk_writer *layout;
    bool *is_present; /* for each tensor */
} gk_staging;

/* Close it even if this fails. */
gk_status gk_staging_open(gk_staging *staging, const gk_model *model, gk_error *err);

gk_status gk_staging_fill(gk_staging *staging, const gk_tensor *tensor, gk_error *err);

/* Frees the disk that a large matrix of a layer takes, if the file system can. */
void gk_staging_drop(gk_staging *staging, const gk_tensor *tensor);

void gk_staging_close(gk_staging *staging);

#endif
