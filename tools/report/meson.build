tool_sources += files('report.c')
