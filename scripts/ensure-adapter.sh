# Sourced by the other scripts, in the project's root: builds the programs into `$programs`, and makes sure that
# there is an adapter.

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "Please install your system's equivalent of: $*" >&2
        exit 1
    fi
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

if ! command -v cc >/dev/null; then
    echo "No C linker was found, so gcc is being installed."
    install_packages gcc libc6-dev
fi

# Mesa complains on standard error when this is unset, as it is on headless machines.
export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}"

# One build of the whole workspace. `cargo run` would choose other features for each program, and compile wgpu again.
cargo build --locked --workspace --bins --examples
programs=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')/debug

if ! "$programs/tenure-bench" devices 2>/dev/null; then
    echo "No GPU adapter was found, so Mesa's software Vulkan is being installed."
    install_packages mesa-vulkan-drivers libvulkan1
    "$programs/tenure-bench" devices
fi
