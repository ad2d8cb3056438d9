lib_sources += files(
  'buffer.c',
  'dynamic.c',
  'error.c',
  'name_search.c',
  'names.c',
  'parallel.c',
  'pattern.c',
  'sizes.c',
  'text.c',
  'version.c',
)
