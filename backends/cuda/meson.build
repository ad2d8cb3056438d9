if not have_cuda
  subdir_done()
endif

architectures = get_option('nvcc_architectures')
if architectures.contains('major')
  architectures = []
  foreach name : run_command(nvcc, '--list-gpu-arch', check: true).stdout().split()
    number = name.split('_')[1].to_int()
    if number == 75 or (number > 75 and number % 10 == 0)
      architectures += number.to_string()
    endif
  endforeach
endif

# Machine code for one compute capability also runs on the later ones of its major number. A driver compiles the PTX
# for any other, once. All are made from that one PTX, which takes most of the time.
virtual = 'compute_' + (architectures.length() > 0 ? architectures[0] : '75')
codes = [virtual]
foreach number : architectures
  codes += 'sm_' + number
endforeach

fatbin = custom_target(
  'fatbin',
  input: 'kernels.cu',
  output: 'kernels.fatbin',
  depfile: 'kernels.d',
  depends: lowered,
  command: [nvcc, '-fatbin', '-arch=' + virtual, '-code=' + ','.join(codes), '-fmad=false', '-Xfatbin=-compress-all',
            '-diag-suppress=177,550', # the lowered code has unused variables
            '-Xptxas=--warn-on-spills' + (get_option('werror') ? ',--warning-as-error' : ''),
            kernel_includes, '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
)

# nvcc knows where its headers are. Nothing of the toolkit is linked.
cuda_args = ['-DGK_CUDA_ARCHITECTURES="@0@"'.format(' '.join(codes))]
foreach line : run_command(nvcc, '--dryrun', '-E', files('kernels.cu'), check: true).stderr().split('\n')
  if line.startswith('#$ INCLUDES=') and line.contains('"-I')
    cuda_args += ['-isystem', line.split('"-I')[1].split('"')[0]]
  endif
endforeach

lib_args += cuda_args
lib_sources += [
  files('api.c', 'cuda.c'),
  custom_target('cuda_images', input: fatbin, output: 'images.c', command: [embed, 'cuda', '@OUTPUT@', '@INPUT@']),
]
