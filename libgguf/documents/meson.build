lib_sources += files('decode.c', 'folder.c', 'json.c', 'load.c', 'pieces.c', 'textfile.c')
