fuzz_sources = files(
  'bundle.c',
  'checkpoints.c',
  'models.c',
  'recovery.c',
  'targets.c',
  'templates.c',
  'texts.c',
)

if get_option('fuzz')
  if not cc.has_argument('-fsanitize=fuzzer-no-link')
    error('The option fuzz needs Clang')
  endif
  # A library of its own, so that the encoders, which no target runs, need not be instrumented.
  fuzz_args = ['-O1', '-gline-tables-only', '-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  fuzz_library = static_library(
    'instrumented',
    lib_sources,
    c_args: lib_args + fuzz_args,
    include_directories: includes,
    dependencies: lib_deps,
  )
  executable(
    'fuzz',
    fuzz_sources,
    c_args: fuzz_args,
    link_args: fuzz_args,
    link_with: [fuzz_library, lib_whole],
    include_directories: includes,
    dependencies: lib_deps,
  )
else
  executable('fuzz', fuzz_sources, 'driver.c', dependencies: internal_dep)
endif
