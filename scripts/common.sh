# Sourced by the other scripts, in the project's root.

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

# Mesa complains on standard error when this is unset, as it is on headless machines.
export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}"

target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')

# Always the same packages, or Cargo would choose other features for wgpu and compile it again. The GPT-2 example's hub
# client takes longer to compile than all the rest.
packages=(--locked --workspace --exclude tenure-finetune-gpt2)
