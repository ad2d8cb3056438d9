public_headers += files('../include/ggufkit/measure.h')
lib_sources += files(
  'calibrate.c',
  'evaluate.c',
  'input_sums.c',
  'inputs.c',
  'memory.c',
  'record.c',
  'runnable.c',
  'session.c',
  'trial.c',
)
