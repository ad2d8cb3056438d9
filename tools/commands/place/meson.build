tool_sources += files('input.c', 'json.c', 'place.c', 'request.c', 'runs.c', 'server_line.c', 'text.c')
