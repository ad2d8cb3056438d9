tool_sources += files('edit.c', 'rewrite.c')
