# Built here for the compiler's warnings and the linter. The tests build them as a user would.
programs = ['set_name', 'weight_range']
foreach name : with_tests ? programs : []
  executable(name, name + '.c', dependencies: ggufkit_dep)
endforeach

if with_command
  install_subdir('.', install_dir: doc_dir / 'examples', exclude_files: 'meson.build', install_tag: 'doc')
endif
