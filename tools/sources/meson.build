tool_sources += files('ahead.c', 'hub.c', 'hub_choice.c', 'hub_name.c',
  'hub_page.c', 'hub_settings.c', 'open.c', 'recheck.c', 'remote.c', 'stream.c')

# Only the headers: the library is loaded when a URL is opened.
curl_dep = dependency('libcurl', version: '>= 7.66', required: false)
if curl_dep.found()
  tool_sources += files('curl.c', 'request.c')
  tool_deps += curl_dep.partial_dependency(compile_args: true, includes: true)
else
  tool_sources += files('no_curl.c')
endif
