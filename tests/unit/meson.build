harness = files('harness.c')

foreach name : ['arch', 'check', 'diff', 'hash', 'place', 'reader', 'sink', 'source', 'text', 'view', 'writer']
  program = executable('test_' + name, 'test_' + name + '.c', harness, dependencies: [internal_dep, cmocka_dep])
  test(name, program, suite: 'libgguf', timeout: 300)
endforeach

# The sink again, as systems other than Linux get it. Its object here takes the place of the library's.
program = executable(
  'test_sink_posix',
  'test_sink.c',
  '../../libgguf/container/sink.c',
  harness,
  c_args: '-DGK_POSIX_ONLY',
  dependencies: [internal_dep, cmocka_dep],
)
test('sink_posix', program, suite: 'libgguf', timeout: 300)

test('queue', executable('test_queue', 'test_queue.c', dependencies: [internal_dep, cmocka_dep]), suite: 'backends')
test(
  'chain',
  executable('test_chain', 'test_chain.c', harness, dependencies: [internal_dep, cmocka_dep]),
  suite: 'quant',
  timeout: 300,
)
test('plan', executable('test_plan', 'test_plan.c', dependencies: [internal_dep, cmocka_dep]), suite: 'quant')
test('rewrite', executable('test_rewrite', 'test_rewrite.c', dependencies: [internal_dep, cmocka_dep]), suite: 'quant')
test('knapsack', executable('test_knapsack', 'test_knapsack.c', dependencies: [internal_dep, cmocka_dep]), suite: 'quant')

# It stands between the library and the disk by a linker option that macOS lacks.
wraps = []
foreach name : ['gk_model_read_checked', 'gk_sink_write', 'gk_sink_sync', 'gk_sync_file']
  wraps += '-Wl,--wrap=' + name
endforeach
if cc.has_link_argument(wraps[0])
  program = executable(
    'test_resume',
    'test_resume.c',
    harness,
    link_args: wraps,
    dependencies: [internal_dep, cmocka_dep],
  )
  test('resume', program, suite: 'quant', timeout: 300)
else
  message('The test of power cuts is left out, since the linker has no --wrap')
endif
