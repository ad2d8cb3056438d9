public_headers += files('../include/ggufkit/arch.h')
lib_sources += files('arch.c', 'hparams.c', 'outline.c', 'products.c', 'roles.c', 'walk.c')
subdir('projectors')

foreach name : [
  'bert', 'companions', 'deepseek', 'deepseek4', 'delta_net', 'dense', 'drafts', 'experts', 'gemma', 'glm', 'gpt',
  'granite', 'inkling', 'kimi', 'lfm', 'llama', 'mamba', 'memory', 'parts', 'phi', 'qwen', 'rwkv', 'speech', 't5',
]
  lib_sources += files('models' / name + '.c')
endforeach
