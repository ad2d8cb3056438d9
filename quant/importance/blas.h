/* OpenBLAS, loaded on first use so that no other command pays for it or for its threads. Integers have 32 bits. */
#ifndef GK_QUANT_IMPORTANCE_BLAS_H
#define GK_QUANT_IMPORTANCE_BLAS_H

#include <ggufkit/base.h>

#include <stddef.h>

/* OpenBLAS has a fixed number of buffers for its callers, and at least 50. */
#define GK_BLAS_MOST_THREADS 48

/* The values that the CBLAS standard gives its enumerations. */
enum {
    GK_BLAS_ROW_MAJOR = 101,
    GK_BLAS_PLAIN = 111,
    GK_BLAS_TRANSPOSED = 112,
    GK_BLAS_UPPER = 121,
    GK_BLAS_LOWER = 122,
    GK_BLAS_NON_UNIT = 131,
    GK_BLAS_RIGHT = 142,
};

typedef struct gk_blas {
    void (*cblas_sgemm)(int order, int form_a, int form_b, int m, int n, int k, float alpha, const float *a, int lda,
                        const float *b, int ldb, float beta, float *c, int ldc);
    void (*cblas_ssyrk)(int order, int half, int form, int n, int k, float alpha, const float *a, int lda, float beta,
                        float *c, int ldc);
    void (*cblas_strsm)(int order, int side, int half, int form, int diagonal, int m, int n, float alpha,
                        const float *a, int lda, float *b, int ldb);

    /* LAPACK's, which take columns first, and end with the lengths of their strings. */
    void (*spotrf_)(const char *half, const int *n, float *a, const int *lda, int *info, size_t half_length);
    void (*strtri_)(const char *half, const char *diagonal, const int *n, float *a, const int *lda, int *info,
                    size_t half_length, size_t diagonal_length);

    /* For the whole process, so call it only while no other thread of ours is in the library. */
    void (*openblas_set_num_threads)(int count);
} gk_blas;

/* Threads may call this at once. GGUFKIT_BLAS in the environment names another file to load. A build with 64-bit
 * integers is refused. */
gk_status gk_blas_load(const gk_blas **out, gk_error *err);

#endif
