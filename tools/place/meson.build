tool_sources += files('json.c', 'place.c', 'text.c')
