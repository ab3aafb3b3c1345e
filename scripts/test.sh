#!/usr/bin/env bash
# Runs all tests, and passes any arguments on to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/ensure-adapter.sh
cargo test --locked --workspace "$@"
