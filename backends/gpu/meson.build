# Decides which GPU backends are built, and lowers the kernels for them.
lowering_python = disabler()
foreach name : ['', 'python3'] # the first is the one that runs Meson
  candidate = import('python').find_installation(name, modules: ['pycparser'], required: false)
  if candidate.found()
    lowering_python = candidate
    break
  endif
endforeach
can_lower = not is_disabler(lowering_python)

cuda_option = get_option('cuda').require(can_lower, error_message: 'Python\'s pycparser is missing')
cuda_option = cuda_option.disable_auto_if(meson.is_cross_build())
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: cuda_option)
have_cuda = nvcc.found()

vulkan_option = get_option('vulkan').require(can_lower, error_message: 'Python\'s pycparser is missing')
vulkan_option = vulkan_option.disable_auto_if(meson.is_cross_build())
glslc = find_program('glslc', required: vulkan_option)
vulkan_dep = dependency('vulkan', required: vulkan_option)
have_vulkan = glslc.found() and vulkan_dep.found()

summary({'CUDA': have_cuda, 'Vulkan': have_vulkan}, bool_yn: true, section: 'GPU backends')
lib_args += ['-DHAVE_CUDA=@0@'.format(have_cuda.to_int()), '-DHAVE_VULKAN=@0@'.format(have_vulkan.to_int())]
lib_sources += files('absent.c', 'gpu.c', 'queue.c', 'self_test.c', 'tables.c')

if have_cuda or have_vulkan
  lib_deps += cc.find_library('dl', required: false)
  kernel_includes = ['-I' + meson.project_source_root(), '-I' + meson.project_build_root()]
  embed = [lowering_python, files('embed.py')]
  lowering_env = environment()
  lowering_env.prepend('PYTHONPATH', meson.current_source_dir()) # pip's own entry there leads to pycparser
  lowered = custom_target(
    'lowered',
    input: '../../quant/kernels/device_kernels.c',
    output: ['kernels.inc', 'tables.inc'],
    depfile: 'kernels.d',
    depends: codebooks,
    depend_files: files(
      'lower/__main__.py',
      'lower/code.py',
      'lower/expressions.py',
      'lower/objects.py',
      'lower/scalars.py',
      'lower/source.py',
      'lower/statements.py',
    ),
    env: lowering_env,
    command: [lowering_python, '-B', '-m', 'lower', '@OUTPUT@', cc.cmd_array()[-1], '-DLANE_GPU', kernel_includes,
              '-I' + meson.project_source_root() / 'libgguf/include', '-I' + meson.project_source_root() / 'quant/include',
              '-MMD', '-MF', '@DEPFILE@', '-MT', '@OUTPUT0@',
              '@INPUT@'],
  )
  lib_sources += lowered
endif
