lib_sources += files('../formats.c', 'iq4.c', 'k.c', 'legacy.c')

# The encoders are one template. Backends and tests compile it again for their own lane targets.
kernel_source = files('../kernels.c')
lib_whole += static_library(
  'kernel_scalar',
  kernel_source,
  c_args: ['-DLANE_SCALAR', '-DKERNEL_NAME=gk_kernel_scalar'],
  include_directories: includes,
  gnu_symbol_visibility: 'hidden',
)
