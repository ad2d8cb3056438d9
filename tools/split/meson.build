tool_sources += files('split.c')
