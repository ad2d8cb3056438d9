# ./dev wheel
# shellcheck shell=bash disable=SC2154 # ./dev sources this, and they share their variables

# auditwheel copies the libraries that ggufkit links into the wheel, and tags it with the oldest glibc that it runs on.
run_wheel() {
    need_packages "${build_packages[@]}" python3 python3-venv
    need_wheels "${packaging_wheels[@]}"
    local folder=$build/wheel
    rm -rf "$folder"
    "$venv/bin/pip" wheel --disable-pip-version-check --no-deps --wheel-dir "$folder/linked" "$@" "$root"
    PATH=$venv/bin:$PATH auditwheel repair --strip --wheel-dir "$folder" "$folder"/linked/*.whl
    rm -r "$folder/linked"
    echo "The wheel is in $folder."
}
