tool_sources += files('checkpoint.c', 'findings.c', 'input.c', 'json.c', 'options.c', 'print.c', 'watcher.c')
subdir('completion')
