tool_sources = files('commands.c', 'main.c')
subdir('cli')
subdir('commands')

ggufkit = executable(
  'ggufkit',
  tool_sources,
  dependencies: internal_dep,
  build_by_default: with_command,
  install: with_command,
  kwargs: command_rpaths,
)
meson.override_find_program('ggufkit', ggufkit)

if not with_command
  subdir_done()
endif
subdir('cli/man')

if get_option('llama_quantize_link')
  install_symlink('llama-quantize', pointing_to: 'ggufkit', install_dir: get_option('bindir'))
endif
