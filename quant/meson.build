public_headers += files('include/ggufkit/quantize.h', 'include/ggufkit/rewrite.h')

lib_sources += files(
  'architectures.c',
  'backend.c',
  'blas.c',
  'decode.c',
  'drafts.c',
  'edits.c',
  'fingerprint.c',
  'imatrix.c',
  'journal.c',
  'mishaps.c',
  'mixes.c',
  'outputs.c',
  'paths.c',
  'plan.c',
  'prune.c',
  'publish.c',
  'recipe.c',
  'recipe_save.c',
  'resume.c',
  'sample.c',
  'sharding.c',
  'stale.c',
  'tiles.c',
  'values.c',
  'warnings.c',
  'workers.c',
)

subdir('formats')
subdir('audit')
subdir('diff')
subdir('convert')
subdir('rewrite')
subdir('feedback')
subdir('budget')
subdir('measure')
subdir('parts')
subdir('quantize')
