tool_sources += files('diff.c', 'json.c', 'text.c')
