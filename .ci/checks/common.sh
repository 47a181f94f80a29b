# shellcheck shell=bash
# Sourced by the scripts beside it, from the repository's root.
source tools/prepare.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "error: $*" >&2
    exit 1
}

# Installs Debian packages, unless this machine has them all.
need() {
    dpkg -s "$@" &>/dev/null && return
    echo "Installing $* with apt-get." >&2
    install_packages "$@"
}

# Prints a folder with a part of Rust for the compiler in use, such as rust-src. It is the compiler's
# own where rustup has added the part, and otherwise comes from conda-forge.
rust_with() {
    local package=$1 contents=lib/rustlib/$2 folder version
    folder=$(rustc --print sysroot)
    version=$(rustc --version | cut -d' ' -f2)
    [[ -d $folder/$contents ]] || folder=$PWD/target/ci/$package-$version
    if [[ ! -d $folder/$contents ]]; then
        command -v micromamba >/dev/null || fail "$package is missing; add it with rustup"
        micromamba create -y -q -p "$folder" -c conda-forge --no-deps "$package=$version" >&2 ||
            fail "conda-forge has no $package for Rust $version"
    fi
    echo "$folder"
}
