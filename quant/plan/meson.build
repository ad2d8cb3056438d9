lib_sources += files(
  'checks.c',
  'edits.c',
  'mixes.c',
  'outputs.c',
  'paths.c',
  'plan.c',
  'prune.c',
  'recipe.c',
  'recipe_save.c',
  'stale.c',
  'values.c',
  'warnings.c',
)
