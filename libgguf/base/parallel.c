#include "libgguf/base/parallel.h"

#include "libgguf/base/checked.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

enum {
    STACK_SIZE = 1 << 20, /* too small for a huge page, which would all count as resident */
};

static size_t usable_cpus(void)
{
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (size_t)CPU_COUNT(&allowed);
#endif
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

size_t gk_thread_count(size_t wanted)
{
    return gk_min(wanted ? wanted : usable_cpus(), GK_MAX_THREADS);
}

typedef struct queue {
    gk_task *task;
    void *context;

    pthread_mutex_t lock; /* guards the rest */
    size_t n_joined;
    uint64_t next;
    uint64_t end; /* after a failure, the task that failed */
    gk_error error;
} queue;

/* The thread holds the lock, and this releases it. */
static void take_tasks(queue *q)
{
    const size_t thread = q->n_joined++;
    while (q->next < q->end) {
        const uint64_t index = q->next++;
        gk_error error;
        pthread_mutex_unlock(&q->lock);
        const gk_status status = q->task(q->context, index, thread, &error);
        pthread_mutex_lock(&q->lock);
        if (status != GK_OK && index < q->end) {
            q->end = index;
            q->error = error;
        }
    }
    pthread_mutex_unlock(&q->lock);
}

static void *start_thread(void *argument)
{
    queue *q = argument;
    pthread_mutex_lock(&q->lock);
    take_tasks(q);
    return NULL;
}

gk_status gk_run_tasks(uint64_t n_tasks, size_t n_threads, gk_task *task, void *context, gk_error *err)
{
    queue q = {.task = task, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER, .end = n_tasks};
    pthread_t threads[GK_MAX_THREADS];
    size_t started = 0;
    pthread_attr_t attributes;
    pthread_mutex_lock(&q.lock);               /* so that the caller is thread 0 */
    if (pthread_attr_init(&attributes) == 0) { /* if the system grants no thread, the caller's does it all */
        pthread_attr_setstacksize(&attributes, STACK_SIZE);
        const size_t wanted = gk_min(gk_min(n_threads, n_tasks), GK_MAX_THREADS);
        while (started + 1 < wanted && pthread_create(&threads[started], &attributes, start_thread, &q) == 0)
            started++;
        pthread_attr_destroy(&attributes);
    }
    take_tasks(&q);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    pthread_mutex_destroy(&q.lock);
    if (q.error.status != GK_OK && err)
        *err = q.error;
    return q.error.status;
}
