codebooks = custom_target(
  'codebooks',
  input: ['generate_codebooks.py', 'codebooks.txt'],
  output: ['codebook_points.h', 'codebook_search.h'],
  command: [find_program('python3'), '@INPUT@', '@OUTPUT@'],
)

lib_sources += codebooks
