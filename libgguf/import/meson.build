public_headers += files('../include/ggufkit/checkpoint.h')

lib_sources += files(
  'checkpoint/checkpoint.c',
  'checkpoint/config.c',
  'checkpoint/extras.c',
  'checkpoint/inputs.c',
  'checkpoint/overrides.c',
  'checkpoint/unread.c',
  'checkpoint/wrapper.c',
  'import.c',
  'metadata/attention.c',
  'metadata/copy.c',
  'metadata/embedder.c',
  'metadata/general.c',
  'metadata/rope.c',
  'metadata/sizes.c',
  'storage/codecs.c',
  'storage/floats.c',
  'storage/fp8.c',
  'storage/safetensors.c',
  'storage/store.c',
  'tensors/hadamard.c',
  'tensors/mapping.c',
  'tensors/selection.c',
  'tensors/shapes.c',
  'tensors/transform.c',
)

subdir('families')
