public_headers += files('../include/ggufkit/layout.h')

lib_sources += files(
  'audit.c',
  'consumers.c',
  'cuts.c',
  'expression.c',
  'fold.c',
  'ggml.c',
  'router.c',
  'runtime.c',
  'view.c',
)
