tool_sources += files('calibrate.c')
