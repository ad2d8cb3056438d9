public_headers += files('../include/ggufkit/diff.h')
lib_sources += files('diff.c', 'keys.c', 'sums.c', 'weights.c')
