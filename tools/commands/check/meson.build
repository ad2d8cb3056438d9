tool_sources += files('check.c', 'junit.c', 'report.c', 'sarif.c')
