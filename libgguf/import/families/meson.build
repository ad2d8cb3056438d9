# Each NAME here is a file NAME.c that defines the array gk_NAME_families.
families = [
  'llama',
  'qwen2',
  'qwen3',
  'qwen_vl',
  'gemma',
  'gemma4',
  'llama4',
  'gpt_oss',
  'deepseek',
  'deepseek4',
  'glm',
  'minimax',
  'step',
  'mistral_large',
  'phi3',
  'gpt2',
  'qwen_next',
  'qwen4_exp',
  'mamba',
  'granite_hybrid',
  'falcon_h1',
  'nemotron_h',
  'lfm2',
  'minimax_01',
  'kimi_linear',
  'bert',
  'modernbert',
  't5',
  'neox',
  'llama_like',
  'granite',
  'olmo',
  'cohere',
  'exaone',
  'hunyuan',
  'ernie',
  'routed',
  'own_code',
]

lib_sources += files('family.c', 'recurrent.c', 'wrapper.c')
foreach name : families
  lib_sources += files(name + '.c')
endforeach
configure_file(output: 'list.h', configuration: {'GK_FAMILY_FILES(X)': 'X(' + ') X('.join(families) + ')'})
