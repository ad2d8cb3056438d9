lib_sources += files('folder.c', 'json.c', 'load.c', 'textfile.c')
