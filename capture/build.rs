//! Compiles the C side of the DPDK driver.

fn main() {
    println!("cargo::rerun-if-changed=src/live/dpdk/shim.c");
    #[cfg(feature = "dpdk")]
    compile_dpdk_shim();
}

#[cfg(feature = "dpdk")]
fn compile_dpdk_shim() {
    let message = "the `dpdk` feature needs pkg-config and DPDK 21.11 or later: install libdpdk-dev";
    // The pkg-config crate omits `-include` and `-march`, which DPDK's headers need.
    let flags = std::process::Command::new("pkg-config").args(["--cflags", "libdpdk"]).output().expect(message);
    assert!(flags.status.success(), "{message}");
    let mut build = cc::Build::new();
    build.flags(String::from_utf8_lossy(&flags.stdout).split_whitespace());
    build.define("ALLOW_EXPERIMENTAL_API", None).warnings(false).file("src/live/dpdk/shim.c").compile("tapline_dpdk");
    pkg_config::Config::new().atleast_version("21.11").probe("libdpdk").expect(message);
}
