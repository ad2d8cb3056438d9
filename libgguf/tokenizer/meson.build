lib_sources += files(
  'added.c',
  'bpe.c',
  'chat.c',
  'pretokenizers.c',
  'sentencepiece.c',
  'spacing.c',
  'special.c',
  'steps.c',
  'tokenizer.c',
  'vocab.c',
)
