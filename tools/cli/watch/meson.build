tool_sources += files('progress.c', 'watcher.c')
