tool_sources += files('inspect.c', 'json.c', 'summary.c', 'text.c', 'values.c')
