/* What libgguf's unit tests share: cmocka, a scratch folder, and seeded random numbers. */
#ifndef GK_TESTS_UNIT_HARNESS_H
#define GK_TESTS_UNIT_HARNESS_H

#include "libgguf/base/checked.h"

#include <ggufkit/gguf.h>

/* cmocka.h needs these before it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* A test that runs in an empty folder of its own. */
#define SCRATCH_TEST(function) cmocka_unit_test_setup_teardown(function, enter_scratch, leave_scratch)
int enter_scratch(void **state);
int leave_scratch(void **state);

/* Pass `&last_error` to the call. */
extern gk_error last_error;
#define assert_ok(call) check_status((call), GK_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, words) check_status((call), (status), (words), __FILE__, __LINE__)
void check_status(gk_status got, gk_status wanted, const char *words, const char *file, int line);

void write_file(const char *path, const void *bytes, size_t n_bytes);
uint8_t *read_file(const char *path, size_t *n_bytes); /* free() the result */
void assert_file_holds(const char *path, const void *bytes, size_t n_bytes);
size_t count_files(void);

uint64_t random_below(uint64_t *seed, uint64_t limit);
void random_bytes(uint64_t *seed, void *bytes, size_t n_bytes);

#endif
