public_headers += files(
  'include/ggufkit/base.h',
  'include/ggufkit/findings.h',
  'include/ggufkit/gguf.h',
  'include/ggufkit/types.h',
  'include/ggufkit/version.h',
)

jansson_dep = dependency('jansson', version: '>= 2.14')
lib_deps += [jansson_dep, dependency('iconv'), dependency('libpcre2-8')]

lib_sources += files(
  'container.c',
  'dynamic.c',
  'encode.c',
  'error.c',
  'files.c',
  'findings.c',
  'header.c',
  'keys.c',
  'loadable.c',
  'lock.c',
  'model.c',
  'name_search.c',
  'names.c',
  'open.c',
  'parallel.c',
  'pattern.c',
  'privacy.c',
  'roles.c',
  'shards.c',
  'sink.c',
  'sizes.c',
  'sniff.c',
  'source.c',
  'text.c',
  'textfile.c',
  'types.c',
  'validate.c',
  'value.c',
  'version.c',
  'writer.c',
  'zeros.c',
)

subdir('arch')
subdir('check')
subdir('documents')
subdir('hash')
subdir('import')
subdir('layout')
subdir('place')
subdir('sources')
subdir('template')
subdir('tokenizer')
