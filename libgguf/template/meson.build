lib_sources += files('scan.c', 'syntax.c')
