tool_sources += files('job.c', 'json.c', 'llama_quantize.c', 'outcome.c', 'quantize.c', 'text.c')
