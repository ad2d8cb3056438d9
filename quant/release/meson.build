public_headers += files('../include/ggufkit/release.h')
lib_sources += files(
  'card.c',
  'digests.c',
  'folder.c',
  'forecast.c',
  'ledger.c',
  'measure.c',
  'models.c',
  'names.c',
  'open.c',
  'options.c',
  'prepare.c',
  'run.c',
  'status.c',
)
