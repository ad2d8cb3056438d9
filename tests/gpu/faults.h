/* What the doubles of the two drivers share: failing a chosen call, and reporting to the test.
 *
 *   FAKE_FAIL_AT     the number of the call that fails, from 1
 *   FAKE_FAIL_WITH   its error code
 *   FAKE_REPORT      a file for lines of "NAME VALUE", with "calls" and, if one did, "failed" among them */
#ifndef GK_TESTS_GPU_FAULTS_H
#define GK_TESTS_GPU_FAULTS_H

#include "libgguf/base/error.h"

#include <stdbool.h>

/* Counts a call, and returns the code that it must fail with, or 0. */
int fake_fault(const char *call);

long long fake_setting(const char *variable, long long usual);
void fake_report(const char *format, ...) GK_PRINTF(1, 2);

_Noreturn void fake_abort(const char *rule);

/* Aborts unless the caller kept that rule. */
static inline void fake_require(bool is_kept, const char *rule)
{
    if (!is_kept)
        fake_abort(rule);
}

#endif
