tool_sources += files('job.c', 'llama_quantize.c', 'progress.c', 'quantize.c', 'report.c', 'watcher.c')
