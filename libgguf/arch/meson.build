lib_sources += files(
  'dims.c',
  'hparams.c',
  'judge_hadamard.c',
  'judge_hparams.c',
  'judge_keys.c',
  'judge_tensors.c',
  'judge_tokenizer.c',
  'outline.c',
  'rules.c',
  'table.c',
  'walk.c',
)
