public_headers += files('../include/ggufkit/check.h')
lib_sources += files(
  'check.c',
  'entries.c',
  'extents.c',
  'foreign.c',
  'holes.c',
  'model_adapter.c',
  'model_hadamard.c',
  'model_hparams.c',
  'model_keys.c',
  'model_rules.c',
  'model_templates.c',
  'model_tensors.c',
  'model_tokenizer.c',
  'model_vocabulary.c',
  'policy.c',
  'vocabulary.c',
)
