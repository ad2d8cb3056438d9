report_style = custom_target(
  'report_style',
  input: ['embed_style.py', 'page.css'],
  output: 'style.c',
  command: [find_program('python3'), '@INPUT@', '@OUTPUT@'],
)

tool_sources += [
  report_style,
  files(
    'charts.c',
    'errors.c',
    'facts.c',
    'findings.c',
    'html.c',
    'map.c',
    'memory.c',
  'metadata.c',
    'page.c',
    'placement.c',
    'report.c',
    'roles.c',
    'summary.c',
    'weights.c',
  ),
]
