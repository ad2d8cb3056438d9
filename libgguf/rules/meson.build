lib_sources += files('findings.c')
