public_headers += files('include/ggufkit/quantize.h')
lib_deps += dependency('libpcre2-8')

lib_sources += files(
  'decode.c',
  'imatrix.c',
  'importance.c',
  'mishaps.c',
  'mixes.c',
  'overrides.c',
  'pipeline.c',
  'plan.c',
  'tiles.c',
  'warnings.c',
)

subdir('formats')
