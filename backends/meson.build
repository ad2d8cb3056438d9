lib_sources += files('auto.c', 'backends.c', 'cpu/cpu.c')
public_headers += files('include/ggufkit/backend.h')

# For each family of processors, the lane targets and their compiler flags. cpu/cpu.c picks among them.
avx2_flags = ['-mavx2', '-mfma', '-mf16c']
# On Arm, GCC schedules before it allocates registers, which about doubles the spills in the codebook searches.
neon_flags = cc.get_id() == 'gcc' ? ['-fno-schedule-insns'] : []
lane_targets = {
  'x86_64': {'avx2': avx2_flags, 'avx512': avx2_flags + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']},
  'aarch64': {'neon': neon_flags},
}

foreach name, flags : lane_targets.get(host_machine.cpu_family(), {})
  lib_whole += static_library(
    'kernel_' + name,
    kernel_source,
    c_args: flags + ['-DLANE_' + name.to_upper(), '-DKERNEL_NAME=gk_kernel_' + name],
    include_directories: includes,
    override_options: kernel_options,
    gnu_symbol_visibility: 'hidden',
  )
endforeach

subdir('gpu')
subdir('cuda')
subdir('vulkan')
subdir('llama')
