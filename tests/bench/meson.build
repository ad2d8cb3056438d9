executable('bench_encoders', 'encoders.c', dependencies: kernel_support_dep)
