jansson_dep = dependency('jansson', version: '>= 2.14')

tool_sources = files(
  'inspect.c',
  'inspect_json.c',
  'inspect_text.c',
  'json.c',
  'main.c',
  'options.c',
  'print.c',
  'quantize.c',
  'quantize_progress.c',
  'quantize_report.c',
)

ggufkit = executable(
  'ggufkit',
  tool_sources,
  c_args: '-DGGUFKIT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [internal_dep, jansson_dep],
  install: true,
)
