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
  'shell.c',
  'sizes.c',
  'text.c',
  'version.c',
  'xml.c',
)
lib_sources += base_sources
