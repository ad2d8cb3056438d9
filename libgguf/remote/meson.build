# Only libcurl's headers are used here. The library itself is loaded when the first URL is opened.
lib_deps += dependency('libcurl', version: '>= 7.87').partial_dependency(compile_args: true, includes: true)
lib_sources += files('file.c', 'read_ahead.c', 'recheck.c', 'request.c', 'stream.c', 'transport.c')
lib_sources += files('hub.c', 'hub_choice.c', 'hub_name.c', 'hub_page.c', 'hub_settings.c')
