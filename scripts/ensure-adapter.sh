# Sourced by the other scripts, in the project's root: builds the programs into `$programs`, and makes sure that
# there is an adapter. If `--all-features` is among the arguments, it installs MPI too.

source scripts/common.sh

if ! command -v cc >/dev/null; then
    echo "No C linker was found, so gcc is being installed."
    install_packages gcc libc6-dev
fi

features=
if [[ " $* " == *" --all-features "* ]]; then
    features=--all-features
    if command -v dpkg >/dev/null && ! dpkg --status libopenmpi-dev openmpi-bin libclang-dev >/dev/null 2>&1; then
        echo "The feature \`mpi\` needs Open MPI and libclang, which are being installed."
        install_packages libopenmpi-dev openmpi-bin libclang-dev
    fi
fi

cargo build "${packages[@]}" $features --bin tenure-bench --example vae
programs=$target/debug

if ! "$programs/tenure-bench" devices 2>/dev/null; then
    echo "No GPU adapter was found, so Mesa's software Vulkan is being installed."
    install_packages mesa-vulkan-drivers libvulkan1
    "$programs/tenure-bench" devices
fi
