//! Starts and stops the threads around the session table.

use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use crossbeam_channel::{Sender, bounded, unbounded};
use tapline_record::{Record, Timestamp};
use tapline_subscriber::{Outcome, Sessions, Subscribers};

use crate::event_loop::{Command, EventLoop, Inputs};
use crate::files::Seed;
use crate::listener::Listener;
use crate::nat_listener::NatListener;
use crate::peer::{Peer, PeerLink};
use crate::redis::Follower;
use crate::state_file::{InheritedStateFile, StateFile};
use crate::storage::Backend;
use crate::{Error, Redis, SignallingQueue, read_clock, spawn_thread};

const MAX_PENDING_REQUESTS: usize = 32_768;
const MAX_PENDING_REPLICATION_EVENTS: usize = 16;
/// How soon a successor's listeners notice that the predecessor's have stopped.
const STANDBY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Where sessions outlive the process.
#[derive(Default)]
pub enum Store {
    #[default]
    None,
    Directory(PathBuf),
    Redis(Redis),
}

#[derive(Default)]
pub struct Config {
    pub store: Store,
    /// Where to serve RADIUS accounting.
    pub listen: Option<SocketAddr>,
    /// Where to receive NAT events.
    pub nat_listen: Vec<SocketAddr>,
    /// Used if the store has no open session.
    pub seeds: Vec<Seed>,
    /// Whether to start although Redis cannot be reached yet.
    pub can_wait_for_redis: bool,
    /// Present if this process is taking over. It is then a standby until [`Service::take_ownership`].
    pub inheritance: Option<Inheritance>,
}

/// What a running probe passes to its successor.
pub struct Inheritance {
    pub link: PeerLink,
    /// The sockets of [`ServiceHandle::get_sockets`].
    pub sockets: Vec<UdpSocket>,
}

/// Connects a successor to a running [`Service`].
#[derive(Clone)]
pub struct ServiceHandle {
    commands: Sender<Command>,
    table_thread: Thread,
    sockets: Arc<[UdpSocket]>,
}

impl ServiceHandle {
    /// Returns the listeners' sockets.
    pub fn get_sockets(&self) -> &[UdpSocket] {
        &self.sockets
    }

    /// Sends a snapshot and then all signalling through `link`, until that is disconnected.
    pub fn connect_successor(&self, link: PeerLink) {
        self.send_command(Command::ConnectSuccessor(link));
    }

    fn send_command(&self, command: Command) {
        // If the thread has failed, `Service::stop` returns the cause.
        _ = self.commands.send(command);
        self.table_thread.unpark();
    }
}

/// Receives `session` records on the table's thread. It must not block.
pub trait Output: Send + 'static {
    fn record(&mut self, record: &Record);

    /// Called every few milliseconds, with the time of day.
    fn tick(&mut self, now: Timestamp);
}

impl Output for () {
    fn record(&mut self, _: &Record) {}

    fn tick(&mut self, _: Timestamp) {}
}

/// The thread that owns the sessions under live capture, with its listener and store.
pub struct Service<O> {
    queue: SignallingQueue,
    subscribers: Subscribers,
    listen_address: Option<SocketAddr>,
    handle: ServiceHandle,
    stop: Arc<AtomicBool>,
    stop_listening: Arc<AtomicBool>,
    listener_threads: Vec<JoinHandle<()>>,
    thread: JoinHandle<(O, Result<(), Error>)>,
}

impl<O: Output> Service<O> {
    /// Returns once the stored sessions are in the table.
    pub fn start(mut sessions: Sessions, mut config: Config, output: O) -> Result<Self, Error> {
        let (link, inherited_sockets) = config.inheritance.take().map(|it| (it.link, it.sockets)).unzip();
        let (mut predecessor, inherited_sockets) =
            (link.map(Peer::for_predecessor), inherited_sockets.unwrap_or_default());
        let bind = |address| {
            let bound = Listener::bind(address, &inherited_sockets)
                .and_then(|listener| Ok((listener.address()?, Arc::new(listener))));
            bound.map_err(|cause| Error::Listen { address, cause })
        };
        let (listen_address, listener) = config.listen.map(bind).transpose()?.unzip();
        let bind_nat =
            |&address| NatListener::bind(address, &inherited_sockets).map_err(|cause| Error::Listen { address, cause });
        let nat_listeners = config.nat_listen.iter().map(bind_nat).collect::<Result<Vec<_>, _>>()?;
        let sockets = listener.iter().map(|listener| &listener.0).chain(nat_listeners.iter().map(|nat| &nat.socket));
        let sockets = sockets.map(UdpSocket::try_clone).collect::<Result<_, _>>().map_err(Error::Thread)?;
        let (backend, follower) = load_sessions(config, predecessor.as_mut(), &mut sessions)?;

        let (queue, subscribers) = (SignallingQueue::new(sessions.trust().clone()), sessions.subscribers());
        queue.publish(sessions.counts(), &[]);
        let stop = Arc::new(AtomicBool::new(false));
        let (request_sender, requests) = bounded(MAX_PENDING_REQUESTS);
        let (replication_sender, replication) = bounded(MAX_PENDING_REPLICATION_EVENTS);
        let ((command_sender, commands), is_owner) = (unbounded(), Arc::new(AtomicBool::new(false)));
        let inputs = Inputs { requests, replication, commands, listener: listener.clone() };
        let mut event_loop = EventLoop::new(sessions, output, queue.clone(), inputs, is_owner.clone());
        let loop_stop = stop.clone();
        let thread = spawn_thread("aaa", move || {
            let result = event_loop.run(backend, predecessor, &loop_stop);
            (event_loop.into_output(), result)
        })?;
        // Only a hand-over waits for the listeners: none of these threads has state that a stop must wait for.
        let (stop_listening, mut listener_threads) = (Arc::new(AtomicBool::new(false)), Vec::new());
        let spawn_listener = |name, listen: Box<dyn FnOnce(&AtomicBool) + Send>| {
            let (stop, is_owner) = (stop_listening.clone(), is_owner.clone());
            spawn_thread(name, move || {
                while !is_owner.load(Relaxed) && !stop.load(Relaxed) {
                    thread::sleep(STANDBY_POLL_INTERVAL);
                }
                listen(&stop);
            })
        };
        if let Some(listener) = listener {
            let (queue, table_thread) = (queue.clone(), thread.thread().clone());
            let listen = move |stop: &AtomicBool| {
                while !stop.load(Relaxed) {
                    match listener.receive().map(|request| request_sender.try_send(request)) {
                        Some(Ok(())) => table_thread.unpark(),
                        Some(Err(_)) => queue.count_rejected(Outcome::QueueFull),
                        None => {}
                    }
                }
            };
            listener_threads.push(spawn_listener("aaa-listen", Box::new(listen))?);
        }
        for listener in nat_listeners {
            let (queue, address) = (queue.clone(), listener.address);
            listener_threads.push(spawn_listener("aaa-nat", Box::new(move |stop| listener.run(&queue, stop)))?);
            tracing::info!("listening for NAT events on {address}");
        }
        if let Some(follower) = follower {
            let (stop, table_thread) = (stop.clone(), thread.thread().clone());
            let deliver = move |event| replication_sender.send(event).map_or((), |()| table_thread.unpark());
            spawn_thread("aaa-follow", move || follower.run(&stop, &deliver))?;
        }
        listen_address.into_iter().for_each(|address| tracing::info!("listening for RADIUS accounting on {address}"));
        let handle = ServiceHandle { commands: command_sender, table_thread: thread.thread().clone(), sockets };
        Ok(Self { queue, subscribers, listen_address, handle, stop, stop_listening, listener_threads, thread })
    }

    pub fn handle(&self) -> ServiceHandle {
        self.handle.clone()
    }

    /// Applies and stores all that is queued, and makes the connected successor the owner. This table then follows it.
    pub fn hand_over(&mut self) {
        self.stop_listening.store(true, Relaxed);
        self.listener_threads.drain(..).for_each(|thread| drop(thread.join()));
        self.handle.send_command(Command::HandOver);
    }

    /// Makes this standby the owner once the predecessor has handed over, or has failed.
    pub fn take_ownership(&self) {
        self.handle.send_command(Command::TakeOwnership);
    }

    pub fn queue(&self) -> SignallingQueue {
        self.queue.clone()
    }

    pub fn subscribers(&self) -> Subscribers {
        self.subscribers.clone()
    }

    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.listen_address
    }

    /// Applies and stores all that is queued, and returns the output. The bindings stay readable.
    pub fn stop(self) -> (O, Result<(), Error>) {
        self.stop_listening.store(true, Relaxed);
        self.stop.store(true, Release);
        self.thread.thread().unpark();
        self.thread.join().expect("the table's thread does not panic")
    }
}

type OpenStore = (Option<Box<dyn Backend>>, Option<Follower>);

fn load_sessions(
    Config { store, listen, seeds, can_wait_for_redis, .. }: Config,
    predecessor: Option<&mut Peer>,
    sessions: &mut Sessions,
) -> Result<OpenStore, Error> {
    let fixed_count = sessions.counts().open;
    let opened: OpenStore = match store {
        Store::None => (None, None),
        Store::Directory(directory) if predecessor.is_some() => {
            (Some(Box::new(InheritedStateFile { directory, file: None })), None)
        }
        Store::Directory(directory) => (Some(Box::new(StateFile::open(&directory, sessions, listen.is_some())?)), None),
        Store::Redis(redis) => {
            let mut follower = Follower::new(redis.clone());
            match follower.load(sessions, read_clock()) {
                Err(Error::Redis { address, cause }) if can_wait_for_redis && cause.is_io_error() => {
                    tracing::warn!(
                        "cannot reach Redis at {address}: {cause}; starting without its sessions, and retrying"
                    );
                }
                result => result?,
            }
            (Some(Box::new(redis.create_writer())), Some(follower))
        }
    };
    if opened.0.is_some() {
        sessions.track_changes(RandomState::new().hash_one(read_clock()));
    }
    let is_takeover = predecessor.is_some();
    if predecessor.is_some_and(|peer| !peer.load_snapshot(sessions)) {
        return Err(Error::Snapshot);
    }
    if listen.is_some() {
        sessions.start_serving(read_clock());
    }
    let is_cold_start = !is_takeover && sessions.counts().open <= fixed_count;
    for seed in seeds {
        if is_cold_start {
            seed.apply_if_recent(sessions)?;
        } else {
            tracing::info!("{} is not used, since the store has open sessions", seed.get_path().display());
        }
    }
    Ok(opened)
}
