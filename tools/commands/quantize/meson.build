tool_sources += files(
  'calibration.c',
  'fallbacks.c',
  'job.c',
  'json.c',
  'llama_quantize.c',
  'outcome.c',
  'quantize.c',
  'text.c',
)
