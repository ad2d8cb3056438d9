tool_sources += files('hash.c', 'report.c')
