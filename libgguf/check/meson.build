public_headers += files('../include/ggufkit/check.h')
lib_sources += files('check.c', 'entries.c', 'extents.c', 'foreign.c', 'holes.c', 'policy.c', 'policy_file.c', 'tail.c')
