lib_sources += files('audio.c', 'encoder.c', 'speech.c', 'vision.c', 'walk.c')
