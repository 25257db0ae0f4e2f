//! Throw-away network namespaces, so that tests capture and send on nothing but their own veth pairs.

use std::process::Command;

/// Runs `test` on a thread with a new network namespace, which its threads and child processes inherit.
pub fn run_in_namespace<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    let inside = || {
        // SAFETY: the call takes no pointer, and moves only this thread.
        let moved = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(moved, 0, "a network namespace needs root: {}", std::io::Error::last_os_error());
        // Without IPv6 the kernel sends no packets of its own. The file is missing if it has no IPv6 at all.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        run_ip("link set lo up");
        // Resolvers refuse IPv4 on a host whose only address is 127.0.0.1.
        run_ip("address add 127.0.0.2/8 dev lo");
        test()
    };
    std::thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// From now on, only the calling thread and its children see what it mounts.
pub fn unshare_mounts() {
    // SAFETY: the call takes no pointer, and moves only this thread.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    run_tool("mount", "--make-rprivate /");
}

/// Runs ip(8), and returns what it printed.
#[track_caller]
pub fn run_ip(arguments: &str) -> String {
    run_tool("ip", arguments)
}

#[track_caller]
pub fn run_tool(program: &str, arguments: &str) -> String {
    let output = Command::new(program).args(arguments.split(' ')).output().expect("run scripts/setup.sh --tests");
    assert!(output.status.success(), "{program} {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Makes a veth pair: what is sent on `wire{n}` arrives on the queue of the same number on `tap{n}`.
#[track_caller]
pub fn create_veth(n: usize, queues: u32, mtu: u32) {
    let shape = format!("numrxqueues {queues} numtxqueues {queues} mtu {mtu}");
    run_ip(&format!("link add tap{n} {shape} type veth peer name wire{n} {shape}"));
    run_ip(&format!("link set tap{n} up"));
    run_ip(&format!("link set wire{n} up"));
    wait_for_link(n);
}

/// Waits until the kernel has noticed the carrier, before which it discards what is sent.
#[track_caller]
pub fn wait_for_link(n: usize) {
    let start = std::time::Instant::now();
    while !run_ip(&format!("link show wire{n}")).contains("state UP") {
        assert!(start.elapsed().as_secs() < 60, "wire{n} has no link");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}
