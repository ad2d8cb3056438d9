# ./dev carry: the benchmarks of GPUs and of many cores, in one folder, for a machine with no network and no tools.
# shellcheck shell=bash disable=SC2154 # ./dev sources this, and they share their variables

run_carry() {
    (($# == 1)) || die "carry takes one folder"
    [[ ! -e $1 ]] || die "$1 exists already"
    architectures=${architectures:-major}
    need_test_tools
    compile
    local folder=$1 libraries
    install -Ds "$build/tools/ggufkit" "$folder/tools/ggufkit"
    install -Ds "$build/tests/bench/bench_devices" "$folder/tests/bench/bench_devices"
    mkdir "$folder/lib" "$folder/tests/support"
    cp "$root"/tests/bench/*.py "$folder/tests/bench"
    cp "$root"/tests/support/*.py "$folder/tests/support"
    mapfile -t libraries < <(ldd "$GGUFKIT" | awk '$2 == "=>" && $1 !~ /^lib[cm]\.so/ { print $3 }')
    cp "${libraries[@]}" "$folder/lib"
    install /dev/stdin "$folder/bench" <<'SCRIPT'
#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
export GGUFKIT="$here/tools/ggufkit" GGUFKIT_BUILD="$here" GGUFKIT_PEER="$here" GGUFKIT_CACHE="$here"
export PYTHONPATH="$here/tests" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here/lib"
exec python3 -u -m bench "$@"
SCRIPT
    say "With Python and NumPy, run: $folder/bench gpu cores --scratch /dev/shm"
}
