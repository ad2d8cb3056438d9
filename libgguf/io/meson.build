public_headers += files('../include/ggufkit/transport.h')
lib_deps += dependency('zlib')
lib_sources += files('digest.c', 'files.c', 'gzip.c', 'source.c')
