tool_sources += files('findings.c', 'input.c', 'json.c', 'options.c', 'print.c')
subdir('completion')
subdir('watch')
