tool_sources += files('adapters.c', 'job.c', 'json.c', 'llama_quantize.c', 'outcome.c', 'quantize.c', 'text.c')
