commands = [
  'backends',
  'calibrate',
  'check',
  'convert',
  'diff',
  'edit',
  'eval',
  'hash',
  'inspect',
  'layout',
  'merge',
  'place',
  'quantize',
  'release',
  'report',
  'split',
]

# A subcommand is one file, or a folder if it needs several.
foreach command : commands
  if fs.is_dir(command)
    subdir(command)
  else
    tool_sources += files(command + '.c')
  endif
endforeach
