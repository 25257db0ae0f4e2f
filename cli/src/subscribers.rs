//! The flags that say where subscribers come from.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use ipnet::IpNet;
use tapline_aaa::files::{self, KeaLeases, Radacct, Seed};
use tapline_aaa::{Config, Inheritance, Output, Redis, Service, Store};
use tapline_net::PortSet;
use tapline_subscriber::{Attribute, ExtraPort, Naming, NatPattern, Sessions, Settings, Trust};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Normalization {
    /// Fold the name to lower case
    Lowercase,
    /// Remove the realm from user@realm, realm/user and realm\user
    StripRealm,
}

/// Common to every command that keeps sessions.
#[derive(Args)]
#[command(next_help_heading = "Subscribers")]
pub struct SessionArgs {
    /// Verify RADIUS requests with the shared secrets in this file: "NETWORK SECRET" on each line, or one secret for all
    #[arg(long, value_name = "FILE")]
    aaa_secrets: Option<PathBuf>,

    /// The Redis through which hosts share sessions, such as redis://:PASSWORD@HOST:6379; rediss:// uses TLS
    #[arg(long, value_name = "URL")]
    redis: Option<String>,

    /// End a silent session after this long, unless it sends Interim-Updates
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = crate::values::parse_duration)]
    session_age: Duration,

    /// How long a record waits for late signalling before it gets its subscriber [default: 6s, and up to 60s in a
    /// replay of little traffic]
    #[arg(long, value_name = "TIME", value_parser = crate::values::parse_attribution_delay)]
    attribution_delay: Option<Duration>,

    /// Also read this protocol on this port, such as radius=11813
    #[arg(long, value_name = "PROTOCOL=PORT", value_delimiter = ',')]
    signalling_port: Vec<ExtraPort>,

    /// The attributes to name a subscriber by, in order: user-name, calling-station-id, nas-port-id, circuit-id,
    /// remote-id, mac, imsi, msisdn or class [default: imsi, user-name, then the line's identity]
    #[arg(long, value_name = "ATTRIBUTE", value_delimiter = ',')]
    subscriber_id: Vec<Attribute>,

    /// Normalize subscribers' names
    #[arg(long, value_name = "STEP", value_delimiter = ',')]
    subscriber_normalize: Vec<Normalization>,

    /// Also read port blocks in syslog by this regular expression, with the groups inside, outside, first_port, and
    /// optionally last_port, port_count, protocol and release; may be repeated
    #[arg(long, value_name = "REGEX")]
    nat_pattern: Vec<NatPattern>,

    /// Seed a cold start with the open sessions in this CSV export of FreeRADIUS's radacct table
    #[arg(long, value_name = "FILE")]
    radacct: Option<PathBuf>,

    /// Seed a cold start with the leases in this lease file of Kea's DHCPv4 or DHCPv6 server; may be repeated
    #[arg(long, value_name = "FILE")]
    kea_leases: Vec<PathBuf>,
}

impl SessionArgs {
    pub fn create_sessions(&self, trust: Trust) -> Result<Sessions> {
        let secrets = self.aaa_secrets.as_deref().map(files::load_secrets).transpose()?;
        let attribution_delay = self.attribution_delay.unwrap_or(Settings::default().attribution_delay);
        let naming = Naming {
            attributes: self.subscriber_id.clone(),
            is_lowercase: self.subscriber_normalize.contains(&Normalization::Lowercase),
            strips_realm: self.subscriber_normalize.contains(&Normalization::StripRealm),
        };
        let extra_ports = self.signalling_port.clone();
        Ok(Sessions::new(Settings {
            nat_patterns: self.nat_pattern.clone(),
            trust,
            secrets,
            age: self.session_age,
            attribution_delay,
            naming,
            extra_ports,
        }))
    }

    pub fn create_redis(&self, needs_append_only: bool) -> Result<Option<Redis>> {
        Ok(self.redis.as_deref().map(|url| Redis::new(url, needs_append_only)).transpose()?)
    }

    pub fn load_seeds(&self) -> Result<Vec<Seed>> {
        let export = self.radacct.iter().map(|path| Radacct::load(path).map(Seed::Radacct));
        let leases = self.kea_leases.iter().map(|path| KeaLeases::load(path).map(Seed::Kea));
        Ok(export.chain(leases).collect::<Result<_, _>>()?)
    }
}

/// For `replay` and `capture`.
#[derive(Args)]
#[command(next_help_heading = "Subscribers")]
pub struct SubscriberArgs {
    /// Accept signalling in the traffic only from these networks, and from the PPPoE concentrators with these MAC addresses
    /// [default: none in live capture, all in a replay]
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = files::parse_sender)]
    aaa_from: Vec<IpNet>,

    /// A CSV file of addresses and networks that always belong to one subscriber; columns: address, subscriber
    #[arg(long, value_name = "FILE")]
    fixed_addresses: Option<PathBuf>,

    #[command(flatten)]
    common: SessionArgs,
}

impl SubscriberArgs {
    pub fn attribution_delay(&self) -> Option<Duration> {
        self.common.attribution_delay
    }

    pub fn list_signalling_ports(&self) -> PortSet {
        tapline_subscriber::list_signalling_ports(&self.common.signalling_port)
    }

    pub fn trusted_networks(&self) -> &[IpNet] {
        &self.aaa_from
    }

    fn create_sessions(&self, trust: Trust) -> Result<Sessions> {
        let mut sessions = self.common.create_sessions(trust)?;
        if let Some(path) = &self.fixed_addresses {
            files::load_fixed_addresses(path, &mut sessions)?;
        }
        Ok(sessions)
    }

    /// The table for a replay. Redis is read once, and never written to.
    pub fn for_replay(&self) -> Result<Sessions> {
        let trust = if self.aaa_from.is_empty() { Trust::All } else { Trust::Networks(self.aaa_from.clone()) };
        self.load_without_service(trust)
    }

    pub fn load_without_service(&self, trust: Trust) -> Result<Sessions> {
        let mut sessions = self.create_sessions(trust)?;
        if let Some(redis) = self.common.create_redis(false)? {
            redis.load(&mut sessions)?;
        }
        for seed in self.common.load_seeds()? {
            seed.apply(&mut sessions);
        }
        Ok(sessions)
    }

    /// Starts the thread that owns the table under live capture, once the stored sessions are loaded.
    pub fn start_live<O: Output>(
        &self,
        listener: &ListenerArgs,
        state_dir: Option<&Path>,
        inheritance: Option<Inheritance>,
        output: O,
    ) -> Result<Service<O>> {
        let sessions = self.create_sessions(Trust::Networks(self.aaa_from.clone()))?;
        let listen = listener.aaa_listen;
        let store = match (self.common.create_redis(listen.is_some() && !listener.allow_volatile_redis)?, state_dir) {
            (Some(redis), _) => Store::Redis(redis),
            (None, Some(directory)) => Store::Directory(directory.into()),
            (None, None) => Store::None,
        };
        let config = Config {
            store,
            listen,
            nat_listen: listener.nat_listen.clone(),
            seeds: self.common.load_seeds()?,
            can_wait_for_redis: true,
            inheritance,
        };
        Ok(Service::start(sessions, config, output)?)
    }
}

/// For `capture` alone.
#[derive(Args)]
#[command(next_help_heading = "Subscribers")]
pub struct ListenerArgs {
    /// Also be a RADIUS accounting server on this address, such as 0.0.0.0:1813
    #[arg(long, value_name = "ADDRESS:PORT", requires = "aaa_secrets")]
    aaa_listen: Option<SocketAddr>,

    /// Receive IPFIX, NetFlow v9 or syslog from the NATs in --aaa-from on this UDP address; may be repeated
    #[arg(long, value_name = "ADDRESS:PORT", requires = "aaa_from")]
    nat_listen: Vec<SocketAddr>,

    /// Acknowledge accounting even if Redis has no append-only file, and so loses it in a restart
    #[arg(long, requires = "aaa_listen", requires = "redis")]
    allow_volatile_redis: bool,
}
