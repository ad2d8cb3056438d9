tool_sources += files('merge.c')
