lib_sources += files('blas.c', 'imatrix.c', 'sample.c')
