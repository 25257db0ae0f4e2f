//! Errors of interfaces and live capture. Each message names a remedy.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no interface {name:?}; choose among {known}")]
    UnknownInterface { name: String, known: String },
    #[error("{0} is named twice; name each interface once")]
    DuplicateInterface(String),
    #[error("{0} is down; bring it up with `ip link set {0} up`")]
    Down(String),
    #[error("{0} was removed; restart when it exists again")]
    Removed(String),
    #[error("{0} does not carry Ethernet frames, which XDP needs; use --driver packet")]
    NotEthernet(String),
    #[error(
        "{name} {reason}, and XDP would take that traffic away from this host; \
         use --driver packet, which only copies it, or --force"
    )]
    HostTraffic { name: String, reason: String },
    #[error(
        "{name} already has XDP program {program}; stop the process that attached it (another tapline?), \
         or remove it with `ip link set {name} xdp off`"
    )]
    ProgramAttached { name: String, program: u32 },
    #[error("{name} has an MTU of {mtu}, which AF_XDP takes only from Linux 6.6; lower the MTU or use --driver packet")]
    MtuTooLarge { name: String, mtu: u32 },
    #[error("{name} cannot run in {mode} mode: {cause}; omit --xdp-mode to select the fastest supported mode")]
    UnsupportedMode { name: String, mode: &'static str, cause: io::Error },
    #[error("{name} has {queue_count} queues, too few for queue {requested_queue}; see `ethtool -l {name}`")]
    NoSuchQueue { name: String, queue_count: u32, requested_queue: u32 },
    #[error(
        "a frame of {length} bytes does not fit the MTU of {name}; raise it with `ip link set {name} mtu {length}`"
    )]
    FrameTooLong { name: String, length: usize },
    #[error("{0} has sent nothing for 10 s; check its link")]
    SendTimeout(String),
    #[error("cannot {action} {name}: {cause}; {}", suggest_remedy(cause))]
    Kernel { action: &'static str, name: String, cause: io::Error },
    #[error("this kernel rejects the XDP program ({0}); use Linux 5.10 or later, or --driver packet")]
    ProgramRejected(String),
    #[error(
        "cannot load the XDP program for {name}: before Linux 5.11 its maps count as locked memory, and the limit is \
         {limit_kib} KiB; raise it with `ulimit -l unlimited`, or with LimitMEMLOCK=infinity in the service"
    )]
    ProgramMemoryLimit { name: String, limit_kib: u64 },
    #[error("{flag} is {running} in the running probe and {requested} here; changing it needs a restart")]
    SettingChanged { flag: String, running: String, requested: String },
    #[error("this build has no DPDK; install libdpdk-dev, then build with `cargo build --release --features dpdk`")]
    NoDpdk,
    #[error("DPDK cannot {action}: {cause}; {remedy}")]
    Dpdk { action: String, cause: io::Error, remedy: &'static str },
}

fn suggest_remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error().unwrap_or(0) {
        libc::EPERM | libc::EACCES => {
            "run as root, or give the program its capabilities: \
             `sudo setcap cap_net_raw,cap_net_admin,cap_bpf,cap_perfmon,cap_ipc_lock+ep $(command -v tapline)`"
        }
        libc::ENOBUFS => "allow more locked memory (CAP_IPC_LOCK, or `ulimit -l unlimited`), or lower --ring-size",
        libc::ENOMEM => "lower --ring-size, --workers or the number of queues",
        libc::EBUSY => "another AF_XDP program holds the queue: stop it",
        libc::EMFILE => "raise the limit on open files (`ulimit -n`), or use fewer queues",
        libc::ENETDOWN => "bring the link up",
        libc::EAFNOSUPPORT | libc::ENOSYS => "this kernel or sandbox lacks the driver: try another --driver",
        _ => "`tapline doctor -i INTERFACE` may show why",
    }
}

/// Returns the operating system's error from the source chain of `error`.
fn find_os_error(error: &(dyn std::error::Error + 'static)) -> io::Error {
    let mut chain = std::iter::successors(Some(error), |error| error.source());
    let code = chain.find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}

pub(crate) trait Context<T> {
    /// Converts the error to the message "cannot `action` `name`".
    fn context(self, action: &'static str, name: &str) -> Result<T, Error>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, action: &'static str, name: &str) -> Result<T, Error> {
        self.map_err(|error| Error::Kernel { action, name: name.into(), cause: find_os_error(&error) })
    }
}
