tool_sources += files('findings.c', 'json.c', 'options.c', 'print.c')
subdir('completion')
subdir('watch')
