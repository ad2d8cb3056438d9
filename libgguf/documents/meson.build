lib_sources += files('folder.c', 'front_matter.c', 'json.c', 'load.c', 'textfile.c')
