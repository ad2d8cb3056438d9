public_headers += files(
  'include/ggufkit/base.h',
  'include/ggufkit/findings.h',
  'include/ggufkit/gguf.h',
  'include/ggufkit/message.h',
  'include/ggufkit/types.h',
  'include/ggufkit/version.h',
)

jansson_dep = dependency('jansson', version: '>= 2.14')
lib_deps += [jansson_dep, dependency('iconv'), dependency('libpcre2-8'), dependency('yaml-0.1')]

subdir('base')
subdir('io')
subdir('rules')
subdir('container')
subdir('documents')
subdir('remote')
subdir('template')
subdir('arch')
subdir('check')
subdir('hash')
subdir('layout')
subdir('place')
subdir('tokenizer')
subdir('import')
