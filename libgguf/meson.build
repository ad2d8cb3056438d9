public_headers += files('include/ggufkit/base.h', 'include/ggufkit/gguf.h', 'include/ggufkit/types.h')

lib_sources += files(
  'container.c',
  'encode.c',
  'error.c',
  'header.c',
  'keys.c',
  'loadable.c',
  'lock.c',
  'model.c',
  'names.c',
  'shards.c',
  'sink.c',
  'sniff.c',
  'source.c',
  'roles.c',
  'text.c',
  'types.c',
  'validate.c',
  'value.c',
  'writer.c',
)
