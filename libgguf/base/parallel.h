/* These functions share independent tasks among threads. */
#ifndef GK_LIBGGUF_BASE_PARALLEL_H
#define GK_LIBGGUF_BASE_PARALLEL_H

#include <ggufkit/base.h>

#include <stddef.h>
#include <stdint.h>

#define GK_MAX_THREADS 256

/* Returns `wanted`, or for 0 the number of CPUs that this process may use. The result is at most GK_MAX_THREADS. */
size_t gk_thread_count(size_t wanted);

/* Does one task. `thread` is below the count of threads, and two tasks that run at once never have the same
 * `thread`. The caller of gk_run_tasks() is thread 0. */
typedef gk_status gk_task(void *context, uint64_t index, size_t thread, gk_error *err);

/* Starts tasks in order on up to `n_threads` threads, the caller's among them, and waits for them. After a failure it
 * starts no more, and of several it returns the one that a single thread would meet. */
gk_status gk_run_tasks(uint64_t n_tasks, size_t n_threads, gk_task *task, void *context, gk_error *err);

#endif
