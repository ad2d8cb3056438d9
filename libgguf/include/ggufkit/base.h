/* What every other ggufkit header needs: the export marker and error reporting. */
#ifndef GGUFKIT_BASE_H
#define GGUFKIT_BASE_H

#if defined(__GNUC__)
#define GK_API __attribute__((visibility("default")))
#else
#define GK_API
#endif

/* Later releases may add codes: treat any value but GK_OK as a failure. */
typedef enum gk_status {
    GK_OK = 0,
    GK_ERR_MEMORY = 1,      /* an allocation failed */
    GK_ERR_IO = 2,          /* the system refused a read or a write */
    GK_ERR_FORMAT = 3,      /* a file is damaged, or is not what it was given as */
    GK_ERR_UNSUPPORTED = 4, /* a sound file or request that this release cannot handle */
    GK_ERR_ARGUMENT = 5,    /* a wrong request */
    GK_ERR_EXISTS = 6,      /* the output exists, and replacing it was not allowed */
    GK_ERR_CANCELLED = 7,   /* the caller asked to stop */
    GK_ERR_BUSY = 8,        /* another run is making the same output */
    GK_ERR_DEVICE = 9,      /* a GPU or its driver failed, or gave wrong results */
} gk_status;

/* Filled in by a function that fails, and left alone by one that succeeds. Any `err` may be NULL. */
typedef struct gk_error {
    gk_status status;
    char message[1020]; /* names the file, the tensor or key, and the cause */
} gk_error;

#endif
