lib_sources += files(
  'checksum.c',
  'partition.c',
  'parts.c',
  'publish.c',
  'receipt.c',
  'run_part.c',
  'state.c',
)
