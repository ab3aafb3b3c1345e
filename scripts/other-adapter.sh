#!/usr/bin/env bash
# Runs a command on another software adapter, which it installs if need be: `scripts/other-adapter.sh mesa COMMAND..`
# for a current Mesa from conda-forge, or `swiftshader` for the one in Debian's Chromium.
set -euo pipefail
caller=$PWD
cd "$(dirname "$0")/.."
source scripts/common.sh

case "${1:-}" in
mesa)
    driver=$target/mesa/share/vulkan/icd.d/lvp_icd.$(uname -m).json
    if [ ! -f "$driver" ]; then
        command -v micromamba >/dev/null || { echo "A current Mesa needs micromamba, which is not installed." >&2; exit 1; }
        micromamba create --yes --quiet --prefix "$target/mesa" --channel conda-forge 'mesa-lavapipe>=26.1'
    fi
    # It emulates cooperative matrices, so the tests insist on them.
    export TENURE_TEST_COOPERATIVE=1
    ;;
swiftshader)
    driver=/usr/lib/chromium/vk_swiftshader_icd.json
    [ -f "$driver" ] || install_packages chromium-common libvulkan1
    ;;
*)
    echo "usage: $0 mesa|swiftshader COMMAND.." >&2
    exit 2
    ;;
esac

cd "$caller"
shift
VK_DRIVER_FILES=$driver VK_ICD_FILENAMES=$driver exec "$@"
