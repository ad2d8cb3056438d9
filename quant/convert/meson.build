public_headers += files('../include/ggufkit/convert.h')

lib_sources += files('convert.c', 'heads.c', 'stripes.c', 'values.c')
