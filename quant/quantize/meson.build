lib_sources += files('choose.c', 'importance.c', 'metadata.c', 'overrides.c', 'pipeline.c', 'plan.c')
