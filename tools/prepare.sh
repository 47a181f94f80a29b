# shellcheck shell=bash
# Sourced by the other scripts: installs what a fresh Debian or Ubuntu machine lacks.

install_packages() {
    local as_root=()
    [[ $EUID == 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2 &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# Whether a manifest that matches the pattern is in a folder that the Vulkan loader searches.
has_manifest() {
    local folder
    for folder in /etc /usr/local/share /usr/share "${XDG_DATA_HOME:-${HOME:-}/.local/share}"; do
        compgen -G "$folder/vulkan/$1" >/dev/null && return
    done
}

has_loader() {
    local folder folders
    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
    for folder in "${folders[@]}" /usr/local/lib /usr/lib /usr/lib64 /usr/lib/*-linux-gnu; do
        [[ -e $folder/libvulkan.so.1 ]] && return
    done
}

prepare() {
    if ! command -v cargo >/dev/null; then
        echo "error: cargo is not on the PATH; install Rust from https://rustup.rs" >&2
        exit 1
    fi
    local packages=()
    lacks() {
        echo "This machine has no $1." >&2
        packages+=("${@:2}")
    }
    command -v cc >/dev/null || lacks "linker" gcc libc6-dev
    has_loader || lacks "Vulkan loader" libvulkan1
    [[ ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-} ]] || has_manifest 'icd.d/*.json' ||
        lacks "Vulkan driver" mesa-vulkan-drivers
    [[ ${VK_LAYER_PATH:-} ]] || has_manifest 'explicit_layer.d/*khronos_validation.json' ||
        lacks "Vulkan validation layers" vulkan-validationlayers
    ((${#packages[@]})) || return 0

    echo "Installing ${packages[*]} with apt-get." >&2
    # Training needs no layers, and vkseq names whatever it does need, so a failure is not the end.
    install_packages "${packages[@]}" ||
        echo "That failed; install them, or your system's equivalents, yourself." >&2
}
