tool_sources += files('inspect.c', 'json.c', 'text.c', 'values.c')
