# ./dev deb
# shellcheck shell=bash disable=SC2154 # ./dev sources this, and they share their variables

# dpkg-buildpackage wants debian/ at the top of the source, so it runs in a copy of the files that git does not ignore.
run_deb() {
    local staging=$build/deb/ggufkit
    need_packages build-essential debhelper git glslc libcmocka-dev libvulkan-dev python3-pycparser "${build_packages[@]}"
    rm -rf "$build/deb"
    mkdir -p "$staging"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -C "$root" --null --ignore-failed-read --files-from - -cf - | tar -C "$staging" -xf -
    mv "$staging/packaging/debian" "$staging"
    (cd "$staging" && dpkg-buildpackage --no-sign "$@")
    echo "The packages are in $build/deb."
}
