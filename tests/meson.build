# Without cmocka the product still builds, and `meson test` has nothing to run.
cmocka_dep = dependency('cmocka', required: false, disabler: true)

# The command again, as a client of the shared library. It links only if it needs no hidden symbol outside libgguf/base/.
shared_command = executable(
  'ggufkit_shared',
  objects: [ggufkit.extract_all_objects(recursive: false), libggufkit.get_shared_lib().extract_objects(base_sources)],
  link_with: libggufkit.get_shared_lib(),
  dependencies: lib_deps,
)
test('shared_command', shared_command, args: '--version', suite: 'tools')

subdir('gpu')
subdir('unit')
subdir('kernels')
subdir('bench')
subdir('fuzz')
