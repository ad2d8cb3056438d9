public_headers += files('../include/ggufkit/merge.h')

lib_sources += files('merge.c', 'weights.c')
