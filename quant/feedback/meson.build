lib_sources += files('factor.c', 'inputs.c', 'order.c', 'panel.c', 'plan.c', 'run.c', 'stages.c')
