tool_sources += files('complete.c')

if with_command
  install_data('ggufkit.bash', rename: 'ggufkit', install_dir: get_option('datadir') / 'bash-completion/completions')
  install_data('ggufkit.zsh', rename: '_ggufkit', install_dir: get_option('datadir') / 'zsh/site-functions')
  install_data('ggufkit.fish', install_dir: get_option('datadir') / 'fish/vendor_completions.d')
endif
