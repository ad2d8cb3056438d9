# The Python package, which pyproject.toml builds. The library, the command and the libllama module lie inside it.
python.install_sources('_ggufkit_command.py')
python.install_sources(
  'ggufkit/__init__.py',
  'ggufkit/__main__.py',
  'ggufkit/_blocks.py',
  'ggufkit/_check.py',
  'ggufkit/_library.py',
  'ggufkit/_measure.py',
  'ggufkit/_model.py',
  'ggufkit/_quantize.py',
  'ggufkit/_release.py',
  'ggufkit/py.typed',
  subdir: 'ggufkit',
)
in_package = {'install': true, 'install_dir': package_dir, 'install_tag': 'python-runtime'}
custom_target(
  'declarations',
  input: ['declare.py', public_headers],
  output: '_declarations.py',
  command: [python, '@INPUT0@', meson.project_source_root(), '@OUTPUT@'],
  kwargs: in_package,
)

# A wheel cannot hold the links of a versioned library.
shared_module('ggufkit', link_whole: libggufkit.get_static_lib(), dependencies: lib_deps, kwargs: in_package)
executable('ggufkit', objects: ggufkit.extract_all_objects(recursive: false), dependencies: internal_dep, kwargs: in_package)
