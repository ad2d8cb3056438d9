public_headers += files('include/ggufkit/quantize.h')
lib_deps += [dependency('libpcre2-8'), dependency('libxxhash', version: '>= 0.8')]

lib_sources += files(
  'choose.c',
  'decode.c',
  'drafts.c',
  'edits.c',
  'fingerprint.c',
  'imatrix.c',
  'importance.c',
  'journal.c',
  'mishaps.c',
  'mixes.c',
  'outputs.c',
  'overrides.c',
  'pipeline.c',
  'plan.c',
  'prune.c',
  'recipe.c',
  'recipe_save.c',
  'resume.c',
  'tiles.c',
  'warnings.c',
  'workers.c',
)

subdir('formats')
