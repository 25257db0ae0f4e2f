#!/usr/bin/env bash
# Checks formatting, lints and types in every language of the project. Needs scripts/setup.sh --tests.
set -euo pipefail
cd "$(dirname "$0")/.."

ruff=0.17.8
mypy=2.5.0
tools=${TAPLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tapline}/ruff-$ruff-mypy-$mypy

cargo fmt --all --check
cargo fmt --check --manifest-path ebpf/program/Cargo.toml
cargo fmt --check --manifest-path fuzz/Cargo.toml

git grep -lzE '^#!.*[/ ](ba)?sh$' -- ':!*.md' ':!*.rs' | xargs -0 shellcheck --external-sources

mapfile -d '' python < <(git ls-files -z '*.py')
if ((${#python[@]})); then
  if [[ ! -x $tools/bin/mypy ]]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install -q --disable-pip-version-check "ruff==$ruff" "mypy==$mypy"
  fi
  "$tools/bin/ruff" check "${python[@]}"
  "$tools/bin/mypy" --disallow-untyped-defs --ignore-missing-imports --scripts-are-modules "${python[@]}"
fi

# Also rebuilds the checked-in assets, and compares them.
npm --prefix analytics/console run --silent lint

cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
cp Cargo.lock fuzz/
cargo clippy --manifest-path fuzz/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}" --all-targets -- -D warnings
