kernel_support_dep = declare_dependency(
  link_with: static_library('kernel_support', 'libggml.c', 'samples.c', dependencies: internal_dep),
  dependencies: [internal_dep, cc.find_library('dl', required: false)],
)

# Sixteen lanes with no intrinsic: what a processor without AVX-512 can test of that build.
kernel_generic = static_library(
  'kernel_generic',
  kernel_source,
  c_args: ['-DLANE_GENERIC', '-DKERNEL_NAME=gk_kernel_generic', '-Wno-psabi'],
  include_directories: includes,
  override_options: kernel_options,
  build_by_default: false,
)

# That build is slow to compile, and a cross build would learn nothing more from it.
with_generic = not meson.is_cross_build()

test_kernels = executable(
  'test_kernels',
  'test_kernels.c',
  c_args: with_generic ? [] : '-Dgk_kernel_generic=gk_kernel_scalar',
  link_with: with_generic ? kernel_generic : [],
  dependencies: [kernel_support_dep, cmocka_dep],
)
foreach build : ['scalar', 'avx2', 'avx512', 'neon'] + (with_generic ? ['generic'] : [])
  test('kernels-' + build, test_kernels, args: build, timeout: 300)
endforeach

test_encode = executable('test_encode', 'test_encode.c', dependencies: [internal_dep, cmocka_dep])
test('kernels-encode', test_encode, timeout: 300)

# On a real GPU if there is one. tests/cli/test_gpu.py runs them all on the software devices, which is slow.
test('kernels-cuda', test_kernels, args: 'cuda', timeout: 300)
if have_cuda
  double = {'env': {'LD_LIBRARY_PATH': meson.project_build_root() / 'tests/gpu/cuda'}, 'depends': fake_cuda}
  test('kernels-cuda-double', test_kernels, args: ['cuda', 'bytes_*'], kwargs: double, timeout: 300)
  test('kernels-encode-cuda-double', test_encode, args: 'cuda', kwargs: double, timeout: 300)
endif

test('kernels-formats', executable('test_formats', 'test_formats.c', codebooks, dependencies: [kernel_support_dep, cmocka_dep]))

test(
  'kernels-against-ggml',
  executable('test_against_ggml', 'test_against_ggml.c', dependencies: [kernel_support_dep, cmocka_dep]),
  timeout: 300,
)
