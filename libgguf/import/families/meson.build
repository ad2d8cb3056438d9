# Each NAME here is a file NAME.c that defines the array gk_NAME_families.
families = [
  'llama',
  'qwen2',
  'qwen3',
  'qwen_vl',
  'gemma',
  'phi3',
  'gpt2',
]

lib_sources += files('family.c')
foreach name : families
  lib_sources += files(name + '.c')
endforeach
configure_file(output: 'list.h', configuration: {'GK_FAMILY_FILES(X)': 'X(' + ') X('.join(families) + ')'})
