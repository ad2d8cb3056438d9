lib_sources += files('blas.c', 'imatrix.c', 'merge.c', 'sample.c')
