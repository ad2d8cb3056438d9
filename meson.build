project(
  'ggufkit',
  'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 1.0.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

if host_machine.endian() != 'little'
  error('ggufkit needs a little-endian machine')
endif

fs = import('fs')
cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGGUFKIT_VERSION="@0@"'.format(meson.project_version()),
  '-ffp-contract=off', # a fused multiply-add would make the output depend on the instruction set
  cc.get_supported_arguments('-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wvla'),
  language: 'c',
)
if meson.is_subproject()
  add_project_arguments('-std=c11', language: 'c') # older Mesons give a subproject its parent's c_std
endif

with_command = get_option('command').disable_auto_if(meson.is_subproject()).allowed()
with_tests = get_option('tests').disable_auto_if(meson.is_subproject()).allowed()

with_python = get_option('python')
if with_python
  python = import('python').find_installation(modules: ['cffi'], pure: false)
  package_dir = python.get_install_dir() / 'ggufkit'
endif

# Internal headers are named from the root ("libgguf/base/error.h"), and public ones as <ggufkit/...>.
public_includes = include_directories('libgguf/include', 'quant/include', 'backends/include')
includes = [include_directories('.'), public_includes]

# Each layer adds to these.
lib_sources = []
lib_args = []
lib_whole = [] # static libraries that need compiler flags of their own
lib_deps = [cc.find_library('m', required: false), dependency('threads'), dependency('dl')]
public_headers = []

subdir('libgguf')
subdir('quant')
subdir('backends')

libggufkit = both_libraries(
  'ggufkit',
  lib_sources,
  c_args: lib_args,
  include_directories: includes,
  dependencies: lib_deps,
  link_whole: lib_whole,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
  kwargs: library_rpaths,
)
install_headers(public_headers, subdir: 'ggufkit')

# Given the library itself, Meson would ask a static link for libcurl and Vulkan, of which only headers are used.
linked_deps = []
foreach dep : lib_deps
  if dep.found() and (dep.type_name() == 'library' or dep.name() not in ['libcurl', 'vulkan'])
    linked_deps += dep
  endif
endforeach
import('pkgconfig').generate(
  name: 'ggufkit',
  description: 'Read, write and quantize GGUF models',
  libraries: ['-L${libdir}', '-lggufkit'],
  libraries_private: linked_deps,
)

# What a parent project gets: the public headers, and the kind of library that it asked for.
ggufkit_dep = declare_dependency(
  link_with: get_option('default_library') == 'static' ? libggufkit.get_static_lib() : libggufkit.get_shared_lib(),
  include_directories: public_includes,
)
meson.override_dependency('ggufkit', ggufkit_dep)

# The command links statically so that it runs without the shared library, and the tests so that they reach hidden symbols.
internal_dep = declare_dependency(
  link_with: libggufkit.get_static_lib(),
  include_directories: includes,
  dependencies: lib_deps,
)

# The manual keeps its place beside the README and the examples, so that its links hold.
doc_dir = get_option('datadir') / 'doc/ggufkit'
if with_command
  install_data('README.md', 'LICENSE', install_dir: doc_dir, install_tag: 'doc')
  install_subdir('docs', exclude_directories: 'examples', install_dir: doc_dir, install_tag: 'doc')
endif

subdir('tools')
subdir('docs/examples')
if with_python
  subdir('python')
endif
if with_tests
  subdir('tests')
endif
