subdir('formats')

lib_sources += files('backend.c', 'decode.c', 'encode.c', 'formats.c')

# The encoders are one template. Backends and tests compile it again for their own lane targets.
kernel_source = [codebooks, files('kernels.c')]

# Their loops say how to unroll, so -O3 adds only compile time.
kernel_options = get_option('optimization') == '3' ? ['optimization=2'] : []

lib_whole += static_library(
  'kernel_scalar',
  kernel_source,
  c_args: ['-DLANE_SCALAR', '-DKERNEL_NAME=gk_kernel_scalar'],
  include_directories: includes,
  override_options: kernel_options,
  gnu_symbol_visibility: 'hidden',
)
