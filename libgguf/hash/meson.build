public_headers += files('../include/ggufkit/hash.h')
lib_deps += [dependency('libcrypto', version: '>= 1.1'), dependency('libxxhash', version: '>= 0.8')]

lib_sources += files(
  'digests.c',
  'hash.c',
  'hasher.c',
  'labels.c',
  'manifest.c',
  'metadata.c',
  'stream.c',
  'verify.c',
)
