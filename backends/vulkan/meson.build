if not have_vulkan
  subdir_done()
endif

lib_deps += [vulkan_dep.partial_dependency(compile_args: true, includes: true), dependency('zlib')]
lib_sources += [
  files('api.c', 'memory.c', 'pipelines.c', 'queue.c', 'vulkan.c'),
  # Without -O, which only takes time: every driver optimises for itself.
  custom_target(
    'vulkan_images',
    input: [lowered[0], 'kernel.comp', 'probe.comp'],
    output: 'images.c',
    depend_files: files('arithmetic.glsl', 'bindings.glsl'),
    command: [embed, 'vulkan', '@OUTPUT@', '@INPUT@', glslc, '--target-env=vulkan1.0', '-Werror', kernel_includes],
  ),
]
