# ./dev test
# shellcheck shell=bash disable=SC2034,SC2154 # ./dev sources this, and they share their variables

run_cross_test() {
    if on_arm; then
        warn "this machine is AArch64, so --cross has nothing to do: ./dev test runs NEON natively"
        return
    fi
    need_packages "${build_packages[@]}" "${test_packages[@]}"
    need_wheels "${test_wheels[@]}"
    need_cross_tools
    local arm=$build/aarch64
    build=$arm compile -Dwerror=true --cross-file "$sysroot/sysroot.ini" --cross-file "$root/tests/aarch64.ini"
    compile -Dwerror=true

    # Emulation is slow, so only this suite runs. It compares NEON with the scalar build.
    say "Kernel tests under qemu-aarch64"
    meson test -C "$arm" --no-rebuild --print-errorlogs --timeout-multiplier 3 kernels-neon
    grep -q '"result": "OK"' "$arm/meson-logs/testlog.json" || die "kernels-neon did not run"
    say "The command's bytes on emulated processors"
    cd "$root" || exit
    GGUFKIT_ARM=$arm/tools/ggufkit "$venv/bin/python" -m pytest -q tests/project/test_cross.py "$@"
}

run_test() {
    local argument cross=false options=(-Dwerror=true) pytest_args=()
    for argument in "$@"; do
        if [[ $argument == --sanitize ]]; then
            build+=/sanitize
            architectures= # no sanitizer sees into machine code for a GPU
            options+=("-Db_sanitize=address,undefined" -Doptimization=1 -Ddebug=false -Dc_args=-g1)
            export GGUFKIT_SANITIZED=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:exitcode=99
            # GCC 12's leak checker misreads the thread-local storage of libraries that are loaded late, and crashes.
            export ASAN_OPTIONS=exitcode=99:intercept_tls_get_addr=0
            export LSAN_OPTIONS="suppressions='$root/tests/leaks.supp':print_suppressions=0"
        elif [[ $argument == --cross ]]; then
            cross=true
        else
            pytest_args+=("$argument")
        fi
    done
    if $cross; then
        [[ -z ${GGUFKIT_SANITIZED:-} ]] || die "--cross and --sanitize do not go together"
        run_cross_test "${pytest_args[@]}"
        return
    fi
    need_test_tools
    if [[ " $* " == *" --full "* ]]; then
        need_full_test_tools
        peer=${GGUFKIT_PEER:-$current}
    fi
    compile "${options[@]}"
    say "Unit tests"
    meson test -C "$build" --no-rebuild --print-errorlogs
    say "Command tests"
    cd "$root" || exit
    "$venv/bin/python" -m pytest -q --numprocesses auto --dist worksteal "${pytest_args[@]}"
}
