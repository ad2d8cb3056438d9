lib_deps += dependency('libutf8proc')

base_sources = files(
  'buffer.c',
  'dynamic.c',
  'error.c',
  'fold.c',
  'name_search.c',
  'names.c',
  'parallel.c',
  'paths.c',
  'pattern.c',
  'sizes.c',
  'text.c', 'xml.c',
  'version.c',
)
lib_sources += base_sources
