tool_sources += files('convert.c')
