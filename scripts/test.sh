#!/usr/bin/env bash
# Runs all tests, and passes any arguments on to `cargo test`. With `--all-features`, those of MPI run too.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/ensure-adapter.sh
cargo test "${packages[@]}" "$@"
