public_headers += files('../include/ggufkit/deep.h')
lib_sources += files('deep.c', 'scan.c', 'tail.c')
