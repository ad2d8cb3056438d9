public_headers += files('../include/ggufkit/arch.h')
lib_sources += files('arch.c', 'hparams.c', 'outline.c', 'roles.c', 'walk.c')
lib_sources += files('models/memory.c')

foreach name : ['bert', 'companions', 'deepseek', 'gemma', 'glm', 'gpt', 'llama', 'memory', 'others', 'phi', 'qwen', 'recurrent']
  lib_sources += files('models' / name + '.c')
endforeach
