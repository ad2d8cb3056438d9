lib_sources += files('budget.c', 'damage.c', 'estimate.c', 'knapsack.c', 'sensitivity.c')
