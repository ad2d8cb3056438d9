# The lowered code is long, and has unused variables. It checks its own accesses to the device.
fake_kernels = static_library(
  'fake_kernels',
  'fake_kernels.c',
  lowered,
  include_directories: includes,
  c_args: '-w',
  override_options: ['optimization=0', 'debug=false'],
  pic: true,
)

fake_cuda = shared_library(
  'cuda',
  'fake_cuda.c',
  soversion: '1',
  c_args: cuda_args,
  include_directories: includes,
  link_with: [fake_kernels, faults],
  dependencies: [cc.find_library('m', required: false), dependency('threads')],
)
