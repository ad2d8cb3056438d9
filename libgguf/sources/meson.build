public_headers += files('../include/ggufkit/transport.h')
lib_deps += dependency('zlib')
lib_sources += files('gzip.c', 'inflater.c', 'name.c')
