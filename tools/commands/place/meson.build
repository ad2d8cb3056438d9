tool_sources += files('json.c', 'place.c', 'request.c', 'runs.c', 'server_line.c', 'text.c')
