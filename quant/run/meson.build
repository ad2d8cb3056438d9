lib_sources += files(
  'fingerprint.c',
  'journal.c',
  'partial_files.c',
  'publish.c',
  'resume.c',
  'run.c',
  'tiles.c',
  'trial.c',
  'workers.c',
)
