lib_sources += files('dims.c', 'hparams.c', 'outline.c', 'roles.c', 'table.c', 'vocabulary.c', 'walk.c')
