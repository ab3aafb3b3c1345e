#!/usr/bin/env bash
# Does what a new user does, outside the checkout: trains the README's model from the packages and from a git URL, and
# installs the runner from that URL. It takes what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/ensure-adapter.sh
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

rm -f "$target"/package/*.crate
cargo package --locked --workspace
cd "$work"
cargo new --quiet --vcs none user
sed -n '/^```rust$/,/^```$/{/^```/!p;/^```$/q}' "$checkout/README.md" >user/src/main.rs
cp user/Cargo.toml plain.toml
export CARGO_TARGET_DIR=$work/target

{
    printf 'tenure = "*"\n\n[patch.crates-io]\n'
    for name in tenure tenure-{compile,core,derive,gpu,graph,nn,shaders}; do
        tar -xzf "$target/package/$name"-[0-9]*.crate
        printf '%s.path = "%s"\n' "$name" "$(echo "$work/$name"-[0-9]*)"
    done
} >>user/Cargo.toml
cd user
cargo fetch --quiet
start=$SECONDS
cargo build --quiet --release
echo "A clean release build took $((SECONDS - start)) s."
cargo run --quiet --release >losses
echo "From the packages, the last loss is $(tail -n 1 losses)"

cp ../plain.toml Cargo.toml
cargo add --quiet tenure --git "file://$checkout"
cargo run --quiet --release >losses
echo "From git, the last loss is $(tail -n 1 losses)"

cargo install --quiet --root "$work" --git "file://$checkout" tenure-bench
"$work/bin/tenure-bench" run tagger --seconds 1
