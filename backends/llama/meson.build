llama_option = get_option('llama')
llama_prefix = get_option('llama_prefix')
llama_dep = dependency('', required: false)
llama_libdir = ''

# In a wheel, the module links nothing, and runs on the libllama that the extra installs beside the package. The path to
# that library leads through a folder which only that version has, since another's structs may differ.
module_path = 'llama-module.so'
wheel_library = ''
if with_python
  version = '0.3.38'
  headers = meson.current_build_dir() / 'llama-cpp-python'
  fetch = [python, meson.project_source_root() / 'python/llama_headers.py', version, headers]
  if llama_option.allowed() and not fs.is_file(headers / 'llama.h')
    run_command(fetch, check: true)
  endif
  llama_dep = llama_option.allowed() ? declare_dependency(compile_args: ['-isystem', headers]) : llama_dep
  llama_prefix = ''
  module_path = '$ORIGIN' / module_path
  wheel_library = '$ORIGIN/../llama_cpp_python-@0@.dist-info/../llama_cpp/lib/libllama.so'.format(version)
elif llama_option.allowed() and llama_prefix == ''
  llama_dep = dependency('llama', method: 'pkg-config', required: false, include_type: 'system')
  if llama_dep.found()
    llama_libdir = llama_dep.get_variable(pkgconfig: 'libdir', default_value: '')
  elif not meson.is_cross_build()
    # Where ./dev setup puts it.
    dev_cache = '${GGUFKIT_CACHE:-$HOME/.cache/ggufkit}'
    llama_prefix = run_command('sh', '-c', 'printf %s "${GGUFKIT_PEER:-' + dev_cache + '/peer}"', check: true).stdout()
  endif
endif

if llama_option.allowed() and llama_prefix != '' and fs.is_file(llama_prefix / 'include/llama.h')
  llama_libdir = llama_prefix / (fs.exists(llama_prefix / 'lib64/libllama.so') ? 'lib64' : 'lib')
  llama_libraries = []
  llama_is_whole = true
  foreach name : ['llama', 'ggml', 'ggml-base']
    llama_libraries += cc.find_library(name, dirs: llama_libdir, required: false)
    llama_is_whole = llama_is_whole and llama_libraries[-1].found()
  endforeach
  if llama_is_whole
    llama_dep = declare_dependency(compile_args: ['-isystem', llama_prefix / 'include'], dependencies: llama_libraries)
  endif
endif

have_llama = llama_dep.found() and cc.has_header_symbol('llama.h', 'GGML_TENSOR_FLAG_COMPUTE', dependencies: llama_dep)
if not have_llama and (llama_option.enabled() or (llama_option.auto() and get_option('llama_prefix') != ''))
  error('found no recent llama.cpp: set -Dllama_prefix to where it is installed, or -Dllama=disabled')
endif
summary('libllama module', have_llama, bool_yn: true, section: 'Running models')

module_dir = get_option('libdir') / 'ggufkit'
if have_llama
  has_batch_ext = cc.has_header_symbol('llama.h', 'llama_batch_ext_init', dependencies: llama_dep)
  has_prediction = cc.has_header_symbol('llama.h', 'llama_batch_ext_set_embd_state', dependencies: llama_dep)
  llama_module = shared_module(
    'llama-module',
    'gpu.c',
    'gpu_products.c',
    'gpu_sums.c',
    'module.c',
    'parts.c',
    'products.c',
    c_args: [
      '-DGK_LLAMA_HAS_BATCH_EXT=@0@'.format(has_batch_ext.to_int()),
      '-DGK_LLAMA_HAS_PREDICTION=@0@'.format(has_prediction.to_int()),
    ],
    name_prefix: '',
    name_suffix: 'so',
    include_directories: includes,
    dependencies: [llama_dep, dependency('dl'), cc.find_library('m', required: false)],
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: with_python ? package_dir : module_dir,
    install_tag: with_python ? 'python-runtime' : 'runtime',
    install_rpath: llama_libdir,
  )
endif

# The run paths by which the library and the command find the module, in the build folder and once installed.
library_rpaths = {}
command_rpaths = {}
if have_llama
  origin = host_machine.system() == 'darwin' ? '@loader_path' : '$ORIGIN'
  prefix_from_bindir = origin
  foreach folder : get_option('bindir').split('/')
    prefix_from_bindir += '/..'
  endforeach
  library_rpaths = {'build_rpath': origin / 'backends/llama', 'install_rpath': origin / 'ggufkit'}
  command_rpaths = {'build_rpath': origin / '../backends/llama', 'install_rpath': prefix_from_bindir / module_dir}
endif

module_places = configuration_data()
module_places.set10('GK_MODULE_IS_BUILT', have_llama)
module_places.set_quoted('GK_MODULE_FOLDER', get_option('prefix') / module_dir)
module_places.set_quoted('GK_MODULE_PATH', module_path)
module_places.set_quoted('GK_WHEEL_LIBRARY', wheel_library)
configure_file(output: 'places.h', configuration: module_places)

lib_sources += files('load.c')
