# The pages are made from the command's help, so a cross build needs an exe_wrapper, or this release on the path.
man_option = get_option('man')
if man_option.disabled()
  subdir_done()
elif meson.can_run_host_binaries()
  runnable = ggufkit
else
  runnable = find_program('ggufkit', native: true, version: '== ' + meson.project_version(), required: man_option)
endif
summary('man pages', runnable.found(), bool_yn: true, section: 'Manual')
if not runnable.found()
  subdir_done()
endif

pages = ['ggufkit.1']
foreach command : commands
  pages += 'ggufkit-@0@.1'.format(command)
endforeach

custom_target(
  'man',
  input: ['pages.py', 'ggufkit.1.in', custom_target('help', output: 'help.txt', command: [runnable, '__help'], capture: true)],
  output: pages,
  command: [find_program('python3'), '@INPUT@', meson.project_version(), '@OUTDIR@'],
  install: true,
  install_dir: get_option('mandir') / 'man1',
  install_tag: 'man',
)
