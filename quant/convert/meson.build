public_headers += files('../include/ggufkit/convert.h')

lib_sources += files('chain.c', 'convert.c', 'select.c', 'transpose.c')
