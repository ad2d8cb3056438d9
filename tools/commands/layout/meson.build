tool_sources += files('json.c', 'layout.c', 'shape.c', 'text.c', 'views.c')
