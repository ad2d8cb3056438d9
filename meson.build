project(
  'ggufkit',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

if host_machine.endian() != 'little'
  error('ggufkit needs a little-endian machine')
endif

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGGUFKIT_VERSION="@0@"'.format(meson.project_version()),
  '-ffp-contract=off', # a fused multiply-add would make the output depend on the instruction set
  cc.get_supported_arguments('-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wvla'),
  language: 'c',
)

# Internal headers are named from the root ("libgguf/error.h"), and public ones as <ggufkit/...>.
includes = [include_directories('.')]
foreach layer : ['libgguf', 'quant', 'backends']
  if import('fs').is_dir(layer / 'include')
    includes += include_directories(layer / 'include')
  endif
endforeach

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
)
install_headers(public_headers, subdir: 'ggufkit')
import('pkgconfig').generate(libggufkit, description: 'Read, write and quantize GGUF models')

# The command and the tests link statically, which lets them reach hidden symbols.
internal_dep = declare_dependency(
  link_with: libggufkit.get_static_lib(),
  include_directories: includes,
  dependencies: lib_deps,
)

subdir('tools')
subdir('examples')
subdir('tests')
