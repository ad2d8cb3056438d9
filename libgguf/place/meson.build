public_headers += files('../include/ggufkit/place.h')

lib_sources += files(
  'amend.c',
  'arguments.c',
  'assign.c',
  'buffers.c',
  'caches.c',
  'devices.c',
  'fit.c',
  'notes.c',
  'pack.c',
  'place.c',
  'request.c',
  'weights.c',
)
