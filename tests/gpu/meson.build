# Doubles of the drivers, each alone in a folder for LD_LIBRARY_PATH. They are never installed.
faults = static_library('faults', 'faults.c', include_directories: includes, pic: true)
if have_cuda
  subdir('cuda')
endif
if have_vulkan
  subdir('vulkan')
endif
