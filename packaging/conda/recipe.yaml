# For rattler-build. docs/guides/install.md has the command.
schema_version: 1

package:
  name: ggufkit
  version: "0.2.0"

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    - >-
      meson setup build ${MESON_ARGS} -Dtests=disabled -Dman=enabled -Dllama=enabled -Dcuda=disabled
      -Dvulkan=${{ vulkan }}
    - meson compile -C build -j ${CPU_COUNT}
    - meson install -C build --no-rebuild

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - meson >=1.0
    - ninja
    - pkg-config
    - python >=3.10
    - if: vulkan == "enabled"
      then: [pycparser, shaderc]
  host:
    - jansson >=2.14
    - libcurl >=7.87
    - libiconv
    - libutf8proc
    - llama.cpp ==${{ llama_cpp }} cpu_*
    - openssl
    - pcre2
    - xxhash
    - yaml
    - zlib
    - if: vulkan == "enabled"
      then: [libvulkan-headers, libvulkan-loader]
  run:
    # These are loaded at run time, so no linker sees them. libllama's ABI changes from build to build.
    - libcurl
    - libopenblas
    - llama.cpp ==${{ llama_cpp }}
    # pkg-config needs zlib.pc, which libzlib lacks.
    - zlib
  run_exports:
    - ${{ pin_subpackage('ggufkit', upper_bound='x') }}

tests:
  - script:
      - ggufkit backends
  - package_contents:
      bin: [ggufkit]
      include: [ggufkit/gguf.h]
      lib: [ggufkit]
      files: [lib/pkgconfig/ggufkit.pc, lib/ggufkit/*.so, share/man/man1/ggufkit.1]

about:
  summary: Quantize, audit and rewrite GGUF models
  license: MIT
  license_file: LICENSE
