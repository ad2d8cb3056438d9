tool_sources += files('eval.c')
