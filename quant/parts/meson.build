lib_sources += files(
  'board.c',
  'checksum.c',
  'list.c',
  'parts.c',
  'publish.c',
  'receipt.c',
  'share.c',
  'shares.c',
)
