public_headers += files('../include/ggufkit/layout.h')
lib_sources += files('audit.c', 'consumers.c', 'cuts.c', 'details.c', 'expression.c', 'runtime.c', 'view.c')
