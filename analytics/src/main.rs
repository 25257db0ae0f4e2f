//! The `tapline-analytics` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // SAFETY: umask cannot fail and touches no memory. It also makes the files that libraries create private.
    unsafe { libc::umask(0o077) };
    tapline_analytics::cli::main()
}
