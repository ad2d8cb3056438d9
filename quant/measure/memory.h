/* How much memory there is. */
#ifndef GK_QUANT_MEASURE_MEMORY_H
#define GK_QUANT_MEASURE_MEMORY_H

#include <stdint.h>

/* The machine's, or the limit of this process's control group if that is less. */
uint64_t gk_usable_memory(void);

#endif
