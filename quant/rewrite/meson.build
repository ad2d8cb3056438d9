lib_sources += files(
  'changes.c',
  'copier.c',
  'in_place.c',
  'ledger.c',
  'merge_delete.c',
  'plan.c',
  'run.c',
  'setting.c',
  'template.c',
  'wildcard.c',
)
