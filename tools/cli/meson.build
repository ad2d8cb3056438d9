tool_sources += files('findings.c', 'input.c', 'json.c', 'options.c', 'print.c', 'watcher.c')
subdir('completion')
