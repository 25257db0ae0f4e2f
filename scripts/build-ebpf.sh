#!/usr/bin/env bash
# Builds and lints the XDP program into ebpf/tapline.bpf.o, and records its inputs in ebpf/build-info.txt.
# With --check, fails instead if the checked-in object is out of date.
# The linker is built once into $TAPLINE_CACHE (default ~/.cache/tapline).
set -euo pipefail

required_rust=1.100
linker_version=0.13.0
root=$(cd "$(dirname "$0")/.." && pwd)
object=$root/ebpf/tapline.bpf.o
build_info=$root/ebpf/build-info.txt

exit_with_error() {
  echo "build-ebpf: $1" >&2
  exit 1
}

[[ $* == "" || $* == --check ]] || exit_with_error "usage: scripts/build-ebpf.sh [--check]"

# The linker reads the compiler's bitcode, so the compiler must have the LLVM version that the linker supports.
if [[ $(rustc --version) != "rustc $required_rust."* ]]; then
  export RUSTUP_TOOLCHAIN=$required_rust
  rustc --version >/dev/null || exit_with_error "Rust $required_rust is required: rustup toolchain install $required_rust"
fi
read -r _ rust_version _ < <(rustc --version)
sysroot=$(rustc --print sysroot)
[[ -d $sysroot/lib/rustlib/src/rust/library ]] || rustup component add rust-src

tool_directory=${TAPLINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tapline}/ebpf-$rust_version-$linker_version
mkdir -p "$tool_directory"
cd "$tool_directory"

if [[ ! -x bin/bpf-linker ]]; then
  # It links against the compiler's own LLVM, which does the work, so it needs no optimisation.
  mkdir -p llvm/lib
  ln -sf "$sysroot"/lib/libLLVM.so.* llvm/lib/libLLVM.so
  LLVM_PREFIX=$tool_directory/llvm RUSTFLAGS="-C link-arg=-Wl,-rpath,$sysroot/lib" CARGO_PROFILE_RELEASE_OPT_LEVEL=0 \
    cargo install -q "bpf-linker@$linker_version" --locked --root "$tool_directory"
fi

run_cargo() {
  PATH=$tool_directory/bin:$PATH RUSTC_BOOTSTRAP=1 RUSTFLAGS='' \
    cargo "$1" -q --locked --release --target bpfel-unknown-none -Z build-std=core \
    --manifest-path "$root/ebpf/program/Cargo.toml" --target-dir "$tool_directory/target" "${@:2}"
}

# Prints one digest of the sources and the checked-in object.
compute_digest() {
  (cd "$root/ebpf" && LC_ALL=C && sha256sum src/*.rs program/src/*.rs program/Cargo.{toml,lock} tapline.bpf.o) |
    sha256sum | cut -d' ' -f1
}

run_cargo build
run_cargo clippy -- -D warnings -D clippy::undocumented_unsafe_blocks
built_object=$tool_directory/target/bpfel-unknown-none/release/tapline-xdp

if [[ $* != --check ]]; then
  install -m 644 "$built_object" "$object"
  printf 'rustc %s\nsha256 %s\n' "$rust_version" "$(compute_digest)" >"$build_info"
  exit
fi

# Symbol names contain a hash of the compiler's version, so only the same patch release reproduces the bytes. The
# digest shows on any release that the object was built from these sources.
message="ebpf/tapline.bpf.o is out of date: run scripts/build-ebpf.sh and commit the result"
grep -qxF "sha256 $(compute_digest)" "$build_info" || exit_with_error "$message"
if grep -qxF "rustc $rust_version" "$build_info"; then
  cmp -s "$built_object" "$object" || exit_with_error "$message"
fi
