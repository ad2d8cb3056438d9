tool_sources += files('edit.c', 'report.c', 'rewrite.c')
