/* The one symbol that the module exports. */
#ifndef GK_BACKENDS_LLAMA_MODULE_H
#define GK_BACKENDS_LLAMA_MODULE_H

#include "quant/measure/runner.h"

#define GK_MODULE_SYMBOL "gk_llama_runner"

GK_API extern const gk_runner gk_llama_runner;

#endif
