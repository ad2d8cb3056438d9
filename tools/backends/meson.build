tool_sources += files('backends.c')
