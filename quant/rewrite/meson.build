lib_sources += files(
  'changes.c',
  'consume.c',
  'copier.c',
  'in_place.c',
  'key_list.c',
  'ledger.c',
  'plan.c',
  'run.c',
  'setting.c',
  'template.c',
  'wildcard.c',
)
