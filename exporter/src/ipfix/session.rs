//! One transport session with a collector: its socket, sequence numbers, templates and pacing.

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::collector::{Collector, Transport};
use super::message::{Message, TEMPLATE_SET_ID};

/// The timeout for connecting, and for a write to make progress.
const IO_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a new UDP session waits for an ICMP error before it sends data.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(100);
/// Over UDP, templates are sent again after this time or this many messages, for a collector that has restarted.
const TEMPLATE_INTERVAL: Duration = Duration::from_secs(10);
const TEMPLATE_MESSAGE_INTERVAL: u32 = 500;
/// How far pacing may catch up after a pause. It bounds a burst, and absorbs the timer's inaccuracy.
const MAX_PACING_CREDIT: Duration = Duration::from_millis(2);

/// What all sessions of a sink share.
#[derive(Clone)]
pub(super) struct SessionSettings {
    pub collector: Collector,
    pub observation_domain: u32,
    /// The time between UDP messages.
    pub message_interval: Duration,
    pub template_records: Vec<u8>,
}

enum Socket {
    Udp(UdpSocket),
    Tcp(TcpStream),
}

pub(super) struct Session {
    settings: SessionSettings,
    socket: Socket,
    sequence_number: u32,
    templates_sent_at: Instant,
    messages_since_templates: u32,
    next_send_at: Instant,
}

impl Session {
    /// Tries each of the collector's addresses, and sends the templates to the first that does not refuse.
    pub fn open(settings: &SessionSettings) -> io::Result<Self> {
        let mut addresses = Vec::from_iter(settings.collector.address.to_socket_addrs()?);
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let no_address = Err(io::Error::other("the name resolves to no address"));
        addresses.into_iter().fold(no_address, |result, address| result.or_else(|_| Self::connect(settings, address)))
    }

    fn connect(settings: &SessionSettings, address: SocketAddr) -> io::Result<Self> {
        let socket = match settings.collector.transport {
            Transport::Tcp => {
                let stream = TcpStream::connect_timeout(&address, IO_TIMEOUT)?;
                stream.set_write_timeout(Some(IO_TIMEOUT))?;
                Socket::Tcp(stream)
            }
            Transport::Udp => {
                let local_ip =
                    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
                let socket = UdpSocket::bind(SocketAddr::new(local_ip, 0))?;
                socket.connect(address)?;
                socket.set_write_timeout(Some(IO_TIMEOUT))?;
                socket.set_read_timeout(Some(REFUSAL_TIMEOUT))?;
                Socket::Udp(socket)
            }
        };
        let now = Instant::now();
        let mut session = Self {
            settings: settings.clone(),
            socket,
            sequence_number: 0,
            templates_sent_at: now,
            messages_since_templates: 0,
            next_send_at: now,
        };
        session.send_templates()?;
        if let Socket::Udp(socket) = &session.socket {
            ignore_timeout(socket.recv(&mut [0]))?;
        }
        Ok(session)
    }

    /// Fails if the collector has closed the connection. Sends the templates if they are due.
    pub fn poll(&mut self) -> io::Result<()> {
        match &self.socket {
            Socket::Tcp(stream) => {
                stream.set_nonblocking(true)?;
                if ignore_timeout(stream.peek(&mut [0]))? == Some(0) {
                    return Err(io::Error::new(ErrorKind::UnexpectedEof, "the collector closed the connection"));
                }
                stream.set_nonblocking(false)
            }
            Socket::Udp(_)
                if self.templates_sent_at.elapsed() >= TEMPLATE_INTERVAL
                    || self.messages_since_templates >= TEMPLATE_MESSAGE_INTERVAL =>
            {
                self.send_templates()
            }
            Socket::Udp(socket) => socket.take_error()?.map_or(Ok(()), Err),
        }
    }

    pub fn send(&mut self, message: &mut Message) -> io::Result<()> {
        let export_seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as u32;
        let record_count = message.data_record_count;
        let bytes = message.finish(export_seconds, self.sequence_number, self.settings.observation_domain);
        self.sequence_number = self.sequence_number.wrapping_add(record_count);
        self.messages_since_templates = self.messages_since_templates.saturating_add(1);
        match &mut self.socket {
            Socket::Tcp(stream) => stream.write_all(bytes).map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => io::Error::other(format!("the collector read nothing for {IO_TIMEOUT:?}")),
                _ => error,
            }),
            Socket::Udp(socket) => {
                // UDP has no flow control, and a burst would overflow the collector's receive buffer unnoticed.
                let now = Instant::now();
                std::thread::sleep(self.next_send_at.saturating_duration_since(now));
                let earliest = now.checked_sub(MAX_PACING_CREDIT).unwrap_or(now);
                self.next_send_at = self.next_send_at.max(earliest) + self.settings.message_interval;
                socket.send(bytes)?;
                socket.take_error()?.map_or(Ok(()), Err)
            }
        }
    }

    fn send_templates(&mut self) -> io::Result<()> {
        let mut message = Message::new();
        message.append(TEMPLATE_SET_ID, &self.settings.template_records, 0);
        (self.templates_sent_at, self.messages_since_templates) = (Instant::now(), 0);
        self.send(&mut message)
    }
}

/// Returns `None` if a read found nothing in time.
fn ignore_timeout(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}
