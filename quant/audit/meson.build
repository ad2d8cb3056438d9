public_headers += files('../include/ggufkit/deep.h')
lib_sources += files('deep.c', 'histogram.c', 'scan.c')
