executable('bench_encoders', 'encoders.c', dependencies: kernel_support_dep)
executable('bench_devices', 'devices.c', dependencies: kernel_support_dep)
