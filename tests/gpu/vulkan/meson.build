shared_library(
  'vulkan',
  'faulty_vulkan.c',
  link_with: faults,
  soversion: '1',
  include_directories: includes,
  dependencies: [vulkan_dep.partial_dependency(compile_args: true, includes: true), cc.find_library('dl', required: false)],
)
