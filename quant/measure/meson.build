public_headers += files('../include/ggufkit/measure.h')
lib_sources += files(
  'calibrate.c',
  'evaluate.c',
  'gather.c',
  'handover.c',
  'input_sums.c',
  'inputs.c',
  'memory.c',
  'plot.c',
  'prompts.c',
  'record.c',
  'runnable.c',
  'scratch.c',
  'session.c',
  'staging.c',
  'trial.c',
  'writing.c',
)
