public_headers += files('include/ggufkit/base.h', 'include/ggufkit/gguf.h', 'include/ggufkit/types.h')

lib_sources += files(
  'error.c',
  'text.c',
  'types.c',
)
