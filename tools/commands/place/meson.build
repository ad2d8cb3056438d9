tool_sources += files('json.c', 'place.c', 'request.c', 'runs.c', 'text.c')
