tool_sources += files('calibrate.c', 'measuring.c')
