#include "quant/diff/sums.h"

#include <math.h>

void gk_sums_add_pair(gk_sums *sums, long double a, long double b)
{
    const bool is_same = a == b || (isnan(a) && isnan(b));
    long double distance = is_same ? 0 : INFINITY;
    if (isfinite(a) && isfinite(b)) {
        distance = fabsl(b - a);
        sums->aa += a * a;
        sums->bb += b * b;
        sums->ab += a * b;
        sums->dd += distance * distance;
        sums->n_finite++;
    }
    if (distance > sums->max) {
        sums->max = distance;
        sums->max_index = sums->n_weights;
    }
    sums->n_weights++;
    sums->n_differing += !is_same;
    sums->n_nonfinite_a += !isfinite(a);
    sums->n_nonfinite_b += !isfinite(b);
}

void gk_sums_add(gk_sums *sums, const gk_sums *more)
{
    if (more->max > sums->max) {
        sums->max = more->max;
        sums->max_index = sums->n_weights + more->max_index;
    }
    sums->aa += more->aa;
    sums->bb += more->bb;
    sums->ab += more->ab;
    sums->dd += more->dd;
    sums->n_weights += more->n_weights;
    sums->n_finite += more->n_finite;
    sums->n_differing += more->n_differing;
    sums->n_nonfinite_a += more->n_nonfinite_a;
    sums->n_nonfinite_b += more->n_nonfinite_b;
}

/* Vectors have two lanes, as on every 64-bit processor, so that the order of the additions is the same everywhere. */
typedef double doubles __attribute__((vector_size(16)));
typedef int64_t masks __attribute__((vector_size(16)));

/* Adds an even number of weights, or returns false and adds none if one is not finite. No product of two finite floats
 * overflows a double. */
static bool add_finite(gk_sums *sums, const float *a, const float *b, size_t n)
{
    doubles aa = {0};
    doubles bb = {0};
    doubles ab = {0};
    doubles dd = {0};
    masks n_differing = {0};
    masks n_larger = {0};
    const double limit = (double)sums->max;
    for (size_t i = 0; i < n; i += 2) {
        const doubles x = {a[i], a[i + 1]};
        const doubles y = {b[i], b[i + 1]};
        const doubles d = y - x;
        aa += x * x;
        bb += y * y;
        ab += x * y;
        dd += d * d;
        n_differing -= (masks)(x != y);
        n_larger -= (masks)((doubles)((masks)d & INT64_MAX) > limit);
    }
    if (!isfinite(aa[0] + aa[1] + bb[0] + bb[1]))
        return false;

    gk_sums part = {aa[0] + aa[1],
                    bb[0] + bb[1],
                    ab[0] + ab[1],
                    dd[0] + dd[1],
                    .n_weights = n,
                    .n_finite = n,
                    .n_differing = (uint64_t)(n_differing[0] + n_differing[1])};
    double max = limit;
    for (size_t i = 0; n_larger[0] + n_larger[1] > 0 && i < n; i++) { /* a new maximum is rare */
        const double distance = fabs((double)b[i] - a[i]);
        if (distance > max) {
            part.max = max = distance;
            part.max_index = i;
        }
    }
    gk_sums_add(sums, &part);
    return true;
}

void gk_sums_add_floats(gk_sums *sums, const float *a, const float *b, size_t n)
{
    const size_t step = 256;
    for (size_t at = 0; at < n; at += step)
        if (n - at < step || !add_finite(sums, a + at, b + at, step))
            for (size_t i = at; i < n && i < at + step; i++)
                gk_sums_add_pair(sums, a[i], b[i]);
}

gk_weight_error gk_sums_error(const gk_sums *sums)
{
    gk_weight_error error = {.n_weights = sums->n_weights,
                             .n_differing = sums->n_differing,
                             .n_nonfinite_a = sums->n_nonfinite_a,
                             .n_nonfinite_b = sums->n_nonfinite_b,
                             .max = (double)sums->max,
                             .max_index = sums->max_index,
                             .cosine = 1};
    if (isinf(sums->max)) {
        error.rms = error.relative = INFINITY;
        error.cosine = NAN;
    } else if (sums->n_differing > 0) {
        error.rms = (double)sqrtl(sums->dd / sums->n_finite);
        error.relative = sums->aa > 0 ? (double)sqrtl(sums->dd / sums->aa) : INFINITY;
        const long double lengths = sqrtl(sums->aa) * sqrtl(sums->bb);
        error.cosine = lengths > 0 ? fmax(-1, fmin(1, (double)(sums->ab / lengths))) : NAN;
    }
    return error;
}
