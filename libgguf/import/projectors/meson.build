lib_sources += files('gemma4.c', 'pixtral.c', 'projector.c', 'qwen.c', 'siglip.c', 'tensors.c')
