lib_sources += files('decode.c', 'folder.c', 'json.c', 'pieces.c')
