#!/usr/bin/env bash
# The long forms of the tests, on this machine's best adapter. Allow an hour or two on software Vulkan.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/ensure-adapter.sh

TENURE_TEST_LONG=1 cargo test "${packages[@]}" $features --test suite
# The property tests under guards, with the kernels of both classes of device. Guards wait, and share no buffers.
TENURE_GUARDS=on cargo test "${packages[@]}" $features --test suite -- \
    alias_model:: attention:: convolution:: kernels:: precision:: random_graphs:: sequences:: sorting:: corpus::a_sample_passes_with_the_gpu \
    --skip memory_is_linear --skip without_a_wait
cargo bench "${packages[@]}" $features --bench endurance
