# ./dev lint
# shellcheck shell=bash disable=SC2154 # ./dev sources this, and they share their variables

# The build compiles kernels.c for each lane target. The encoders are slow to check, and the same each time, so they
# are checked with scalar.h alone, and the other targets' headers without them.
run_clang_tidy() {
    local targets=(GENERIC "NEON --target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include") target
    on_arm || targets+=("AVX2 -march=haswell" "AVX512 -march=skylake-avx512")
    mkdir -p "$build/lint"
    "$venv/bin/python" - "$build/compile_commands.json" >"$build/lint/compile_commands.json" <<'EOF'
import json, re, sys
commands = json.load(open(sys.argv[1]))
kept = [entry for entry in commands if not re.search("-DLANE_(?!SCALAR)", entry["command"])]
json.dump(list({(entry["file"], "POSIX_ONLY" in entry["command"]): entry for entry in kept}.values()), sys.stdout)
EOF
    {
        # No C compiler builds the first of these, the second is mostly generated code, and the rest need
        # llama.cpp's source.
        printf '%s\n' "$@" | grep '\.c$' | grep -v -e quant/kernels/device_kernels.c -e tests/gpu/cuda/fake_kernels.c \
            -e tests/support/faulty_gpu.c -e tests/support/idle_gpus.c -e 'tests/support/run_\(encoder\|projectors\).c'
        echo "quant/kernels/device_kernels.c -- -std=c11 -I. -I$build -Ilibgguf/include -Iquant/include -DLANE_GPU -Wno-unknown-pragmas"
        for target in "${targets[@]}"; do
            echo "quant/kernels/lane/lane.h -- -x c -std=c11 -I. -Wno-psabi -DLANE_$target"
        done
    } | xargs -P "$(nproc)" -L 1 clang-tidy -p "$build/lint" --quiet "${depth[@]}" 2>&1 | sed '/ warnings\? generated\.$/d'
}

# Takes find's tests, and prints the project's files that pass them: none that is hidden, built or packaged.
sources() {
    find . -mindepth 1 -type d \( -name '.*' ! -name .ci -o -path './build*' -o -path ./output \
        -o -path ./shared -o -exec test -e '{}/meson-private' -o -e '{}/pyvenv.cfg' \; \) -prune \
        -o -type f \( "$@" \) -printf '%P\n' | sort
}

run_lint() {
    # At its usual budget of 225,000 steps a function, the path analyser makes this take four times as long.
    local depth=(--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=30000})
    [[ $# == 0 ]] || [[ $* == --full ]] || die "lint takes only --full"
    [[ $# == 0 ]] || depth=()
    need_lint_tools
    configure
    cd "$root" || exit
    local c_files python_files typed_files shell_files
    mapfile -t c_files < <(sources -name '*.[ch]' -o -name '*.cu')
    mapfile -t python_files < <(sources -name '*.py')
    mapfile -t typed_files < <(sources -name '*.py' ! -name 'test_*' ! -name conftest.py)
    mapfile -t shell_files < <(sources -name '*.sh' -o -name '*.bash' -o -name '*.sbatch' \
        -o -executable -exec awk '{ exit !/^#!.*[ \/](ba)?sh( |$)/ }' '{}' \; ! -empty)
    say "clang-format"
    clang-format --dry-run --Werror "${c_files[@]}"
    say "ruff, mypy and shellcheck"
    "$venv/bin/ruff" format --check --quiet "${python_files[@]}"
    "$venv/bin/ruff" check --quiet "${python_files[@]}"
    "$venv/bin/mypy" "${typed_files[@]}"
    shellcheck --external-sources "${shell_files[@]}"
    say "clang-tidy"
    meson compile -C "$build" codebooks lowered >/dev/null
    run_clang_tidy "${c_files[@]}"
}
