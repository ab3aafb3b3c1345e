#!/usr/bin/env bash
# Trains the `vae` example, and passes any arguments on to it.
set -euo pipefail
caller=$PWD
cd "$(dirname "$0")/.."
source scripts/ensure-adapter.sh
# Back again, so that paths among the arguments mean what the caller meant.
cd "$caller"
"$programs/examples/vae" "$@"
