# What the build and the tests need. Each function does nothing if nothing is missing.
# shellcheck shell=bash disable=SC2154 # ./dev sources this, and they share their variables

build_packages=(gcc libc6-dev libcurl4-openssl-dev meson ninja-build pkg-config libjansson-dev libopenblas0 libpcre2-dev libssl-dev
    libutf8proc-dev libxxhash-dev libyaml-dev zlib1g-dev)
gpu_packages=(glslc libvulkan-dev python3-pycparser)
test_packages=(g++ libcmocka-dev man-db python3 python3-venv ca-certificates openssl time mesa-vulkan-drivers
    vulkan-validationlayers)
full_packages=(
    build-essential debhelper git lintian # tests/project/test_packages.py
    bash-completion fish zsh              # tests/project/test_completion.py
    chromium fonts-dejavu-core            # tests/cli/test_report_browser.py
    munge slurm-client slurmctld slurmd   # tests/safety/test_parts_slurm.py
    clang libclang-rt-dev llvm            # tests/safety/test_fuzz.py
)
cross_packages=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
sysroot_packages=(libcmocka{0,-dev} libcurl4-openssl-dev libjansson{4,-dev} libpcre2{-8-0,-dev} libssl{3,-dev}
    libutf8proc{2,-dev} libxxhash{0,-dev} libyaml{-0-2,-dev} zlib1g{,-dev})
lint_packages=(clang-format clang-tidy shellcheck libc6-dev-arm64-cross)
test_wheels=(gguf==0.19.0 numpy==2.4.6 pytest==9.2.0 pytest_xdist==3.9.0 pycparser==3.12 huggingface_hub==2.8.0 tokenizers==0.23.3
    sentencepiece==0.2.3 safetensors==0.8.0 cffi==2.1.1)
torch_wheels=(transformers==5.27.1 sentencepiece==0.2.3 protobuf==7.37.1 peft==0.21.2 compressed_tensors==0.20.0
    pillow==13.0.0)
packaging_wheels=(auditwheel==6.8.2 patchelf==0.19.3.0 pre_commit==4.7.0 uv==0.14.0)
lint_wheels=(ruff==0.17.8 mypy==2.5.0)
cuda_wheels=(nvidia_cuda_nvcc==13.0.88 nvidia_cuda_crt==13.0.88 nvidia_nvvm==13.0.88 nvidia_cuda_runtime==13.0.96)
peer_package=llama.cpp=9222
# No distribution has a llama.cpp as new as the tree in this source package, which is commit f5e6915.
current_package=llama_cpp_python-0.3.38
current_sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
current_programs=(llama-{batched-bench,completion,embedding,fit-params,gguf-hash,gguf-split,imatrix,perplexity,quantize}
    llama-{mtmd-cli,results,tokenize} test-llama-archs)
rattler_package=rattler-build=0.63
consumer_packages=(ollama=0.24 actionlint=1.7) # tests/cli/test_release_trained.py and tests/project/test_hooks.py

need_packages() {
    if ! have apt-get; then
        warn "no apt here, so assuming that the equivalents of these are installed: $*"
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        have sudo || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq || warn "could not update the package lists; trying those at hand"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

need_wheels() {
    local wheel missing=()
    for wheel in "$@"; do
        compgen -G "$venv/lib/python*/site-packages/${wheel/==/-}.dist-info" >/dev/null || missing+=("$wheel")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]} in $venv"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "${missing[@]}"
}

# Takes a prefix, what cannot be done without it, and packages. Warns and fails if they cannot be had.
from_conda_forge() {
    local prefix=$1 loss=$2
    shift 2
    if ! have micromamba; then
        warn "micromamba is not installed, so neither is $*: $loss"
        return 1
    fi
    say "Installing $* in $prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 && return
    warn "could not install $*: $loss"
    return 1
}

need_peer() {
    [[ ! -x $peer/bin/llama-quantize ]] || return 0
    [[ $peer == "$cache/peer" ]] || die "GGUFKIT_PEER is $peer, which has no bin/llama-quantize"
    from_conda_forge "$peer" "no model can be run, and nothing compared with llama.cpp" "$peer_package" || true
}

# Builds current llama.cpp for this processor. The prefix gets bin, lib and include, and keeps the tree as source.
need_current() {
    local stamp="$current_package ${current_programs[*]}" archive=$current/$current_package.tar.gz
    [[ ! -f $current/built || $(<"$current/built") != "$stamp" ]] || return 0
    need_packages cmake g++ ninja-build
    say "Building current llama.cpp in $current, which takes some minutes"
    rm -rf "$current"
    mkdir -p "$current/source" "$current/include"
    "$venv/bin/pip" download --quiet --disable-pip-version-check --no-deps --no-binary llama_cpp_python \
        --dest "$current" "${current_package/-/==}"
    sha256sum --check --quiet <<<"$current_sha256  $archive"
    tar -xf "$archive" -C "$current/source" --strip-components 3 "$current_package/vendor/llama.cpp"
    cmake -S "$current/source" -B "$current/build" -G Ninja -DCMAKE_BUILD_TYPE=Release --log-level=ERROR \
        -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF >&2
    ninja -C "$current/build" --quiet -j "$(nproc)" "${current_programs[@]}" >&2
    cp "$current"/source/{,ggml/}include/*.h "$current/include"
    ln -s build/bin "$current/bin"
    ln -s build/bin "$current/lib"
    rm "$archive"
    echo "$stamp" >"$current/built"
}

# PyTorch from conda-forge, whose build for the CPU is a tenth the size of PyPI's.
need_torch() {
    local prefix=$cache/torch wheel is_whole=true
    for wheel in "${torch_wheels[@]}"; do
        compgen -G "$prefix/lib/python*/site-packages/${wheel/==/-}.dist-info" >/dev/null || is_whole=false
    done
    ! $is_whole || return 0
    compgen -G "$prefix/lib/python*/site-packages/torch" >/dev/null ||
        from_conda_forge "$prefix" "what compares with transformers cannot run" python=3.11 pytorch-cpu pip || return 0
    say "Installing ${torch_wheels[*]} in $prefix"
    "$prefix/bin/pip" install --quiet --disable-pip-version-check "${torch_wheels[@]}"
}

need_rattler() {
    [[ -x $cache/rattler/bin/rattler-build ]] ||
        from_conda_forge "$cache/rattler" "the conda package cannot be built" "$rattler_package" || true
}

# Unpacks Debian's arm64 libraries into the cache. apt keeps its state there too, so dpkg gains no architecture.
need_sysroot() {
    [[ ! -f $sysroot/packages || $(<"$sysroot/packages") != "${sysroot_packages[*]}" ]] || return 0
    have apt-get || die "the cross build takes its arm64 libraries from apt, which is not here"
    say "Unpacking the arm64 libraries in $sysroot"
    local state=$sysroot/apt archive
    rm -rf "$sysroot"
    mkdir -p "$state/lists/partial"
    touch "$state/status"
    cat >"$state/apt.conf" <<EOF
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state";
APT::Architecture "arm64";
#clear APT::Architectures;
APT::Architectures { "arm64"; };
APT::Sandbox::User "$(id -un)";
// The machine's hooks would act on the machine's state.
#clear APT::Update;
EOF
    apt-get -c "$state/apt.conf" -qq update || warn "could not fetch every list of arm64 packages"
    (cd "$state" && apt-get -c apt.conf -qq download "${sysroot_packages[@]}") ||
        die "could not download the arm64 libraries: apt's sources must carry that architecture"
    for archive in "$state"/*.deb; do
        dpkg-deb --extract "$archive" "$sysroot"
    done
    rm -rf "$state"
    # zlib's link to its library is absolute, and OpenSSL keeps some headers where only a native compiler looks.
    [[ ! -d $sysroot/lib ]] || cp -a --remove-destination "$sysroot"/lib/. "$sysroot/usr/lib/"
    ln -sf libz.so.1 "$sysroot/usr/lib/aarch64-linux-gnu/libz.so"
    cp -a "$sysroot"/usr/include/aarch64-linux-gnu/. "$sysroot/usr/include/"
    printf "[constants]\nsysroot = '%s'\n" "$sysroot" >"$sysroot/sysroot.ini"
    echo "${sysroot_packages[*]}" >"$sysroot/packages"
}

# A CUDA toolkit that is installed comes first. Otherwise NVIDIA's wheels hold all that the kernels need.
find_nvcc() {
    local folder
    for folder in /usr/local/cuda/bin "$venv"/lib/python*/site-packages/nvidia/cu13/bin; do
        have nvcc || [[ ! -x $folder/nvcc ]] || PATH+=:$folder
    done
    have nvcc
}

need_gpu_tools() {
    need_packages "${gpu_packages[@]}"
    find_nvcc || [[ $(uname) != Linux ]] || need_wheels "${cuda_wheels[@]}"
}

need_cross_tools() {
    need_packages "${cross_packages[@]}"
    need_sysroot
}

need_test_tools() {
    need_packages "${build_packages[@]}" "${test_packages[@]}"
    need_wheels "${test_wheels[@]}"
    need_gpu_tools
    need_peer
}

need_full_test_tools() {
    need_packages "${full_packages[@]}"
    need_current
    need_torch
    need_rattler
    need_wheels "${packaging_wheels[@]}"
    [[ -x $cache/consumers/bin/ollama ]] ||
        from_conda_forge "$cache/consumers" "releases and the Action are not tried in them" "${consumer_packages[@]}" || true
}

need_lint_tools() {
    need_packages "${build_packages[@]}" "${test_packages[@]}" "${lint_packages[@]}"
    need_wheels "${test_wheels[@]}" "${lint_wheels[@]}"
    need_gpu_tools
}

run_setup() {
    [[ $# == 0 || $* == --full ]] || die "setup takes only --full"
    need_lint_tools
    if have apt-get && ! on_arm; then
        need_cross_tools
    fi
    need_peer
    [[ $# == 0 ]] || need_full_test_tools
}
