/* Parses the value of llama.cpp's `-ts`. */
#include "libgguf/base/error.h"

#include <ggufkit/layout.h>

#include <string.h>

enum {
    MAX_SHARE_DIGITS = 18,
};

/* Reads a number such as "3" or "0.25" in any locale, and returns what follows it, or NULL. */
static const char *read_share(const char *text, float *share)
{
    double digits = 0;
    double scale = 1;
    int n_digits = 0;
    bool in_fraction = false;
    for (; (*text >= '0' && *text <= '9') || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
        } else if (++n_digits <= MAX_SHARE_DIGITS) {
            digits = digits * 10 + (*text - '0');
            scale *= in_fraction ? 10 : 1;
        } else if (!in_fraction) {
            return NULL;
        }
    }
    *share = (float)(digits / scale);
    return n_digits > 0 ? text + strspn(text, " ") : NULL;
}

gk_status gk_parse_shares(const char *text, float shares[GK_MAX_GPUS], size_t *count, gk_error *err)
{
    *count = 0;
    for (const char *rest = text; rest; rest = *rest ? rest + 1 : NULL) {
        rest = *count < GK_MAX_GPUS ? read_share(rest + strspn(rest, " "), &shares[(*count)++]) : NULL;
        if (!rest || (*rest && *rest != ',' && *rest != '/'))
            return gk_fail(err, GK_ERR_ARGUMENT, "-ts takes up to %d shares, such as 3,1, not '%s'", GK_MAX_GPUS, text);
    }
    return GK_OK;
}
