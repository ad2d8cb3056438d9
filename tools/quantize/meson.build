tool_sources += files('calibration.c', 'job.c', 'llama_quantize.c', 'progress.c', 'quantize.c', 'report.c', 'watcher.c')
