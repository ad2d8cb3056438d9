public_headers += files('../include/ggufkit/place.h')

lib_sources += files(
  'arguments.c',
  'assign.c',
  'buffers.c',
  'caches.c',
  'compute.c',
  'devices.c',
  'findings.c',
  'fit.c',
  'overrides.c',
  'pack.c',
  'place.c',
  'projector.c',
  'request.c',
  'weights.c',
)
