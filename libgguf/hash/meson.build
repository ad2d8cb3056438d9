public_headers += files('../include/ggufkit/hash.h')
xxhash_dep = dependency('libxxhash', version: '>= 0.8')
lib_deps += [dependency('libcrypto', version: '>= 1.1'), xxhash_dep]
has_dispatch = cc.has_function('XXH3_64bits_withSeed_dispatch', prefix: '#include <xxh_x86dispatch.h>', dependencies: xxhash_dep)
lib_args += '-DHAVE_XXHASH_DISPATCH=@0@'.format(has_dispatch.to_int())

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
