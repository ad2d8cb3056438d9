# Without cmocka the product still builds, and `meson test` has nothing to run.
cmocka_dep = dependency('cmocka', required: false, disabler: true)

subdir('gpu')
subdir('unit')
subdir('kernels')
subdir('bench')
subdir('fuzz')
