jansson_dep = dependency('jansson', version: '>= 2.14')

tool_sources = files(
  'inspect.c',
  'inspect_json.c',
  'inspect_text.c',
  'json.c',
  'llama_quantize.c',
  'main.c',
  'options.c',
  'print.c',
  'quantize.c',
  'quantize_job.c',
  'quantize_progress.c',
  'quantize_report.c',
)

ggufkit = executable(
  'ggufkit',
  tool_sources,
  dependencies: [internal_dep, jansson_dep],
  install: true,
)

if get_option('llama_quantize_link')
  install_symlink('llama-quantize', pointing_to: 'ggufkit', install_dir: get_option('bindir'))
endif
