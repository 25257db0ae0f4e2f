//! `tapline aaa`: a RADIUS accounting server that keeps sessions in Redis for the probes.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use ipnet::IpNet;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tapline_aaa::{Config, Service, Store};
use tapline_subscriber::Trust;

use crate::subscribers::SessionArgs;

#[derive(Args)]
#[command(mut_arg("redis", |arg| arg.required(true)), mut_arg("aaa_secrets", |arg| arg.required(true)))]
#[command(after_help = "Examples:\n  tapline aaa --redis redis://192.0.2.5 --aaa-secrets /etc/tapline/secrets")]
pub struct AaaArgs {
    /// Where to receive accounting; [::]:1813 takes IPv6 as well
    #[arg(long, alias = "listen", value_name = "ADDRESS:PORT", default_value = "0.0.0.0:1813")]
    aaa_listen: SocketAddr,

    /// Receive IPFIX, NetFlow v9 or syslog from the NATs in --aaa-from on this UDP address; may be repeated
    #[arg(long, value_name = "ADDRESS:PORT", requires = "aaa_from")]
    nat_listen: Vec<SocketAddr>,

    /// Accept NAT events only from these networks
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = tapline_aaa::files::parse_network)]
    aaa_from: Vec<IpNet>,

    /// Acknowledge accounting even if Redis has no append-only file, and so loses it in a restart
    #[arg(long)]
    allow_volatile_redis: bool,

    #[command(flatten)]
    common: SessionArgs,
}

pub fn run(args: &AaaArgs) -> Result<ExitCode> {
    // A shared configuration file may name the probes' networks, which mean nothing here without a NAT listener.
    let networks = if args.nat_listen.is_empty() { Vec::new() } else { args.aaa_from.clone() };
    let sessions = args.common.create_sessions(Trust::Networks(networks))?;
    let store = Store::Redis(args.common.create_redis(!args.allow_volatile_redis)?.context("give --redis")?);
    let config = Config {
        inheritance: None,
        store,
        listen: Some(args.aaa_listen),
        nat_listen: args.nat_listen.clone(),
        seeds: args.common.load_seeds()?,
        can_wait_for_redis: false,
    };
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot install signal handlers")?;
    let service = Service::start(sessions, config, ())?;
    for _ in signals.forever().take_while(|&signal| signal == SIGHUP) {
        tracing::info!("nothing to reload; restart to read the secrets again, which loses no session");
    }
    let queue = service.queue();
    let ((), store_result) = service.stop();
    let counts = queue.counts();
    let outcomes = counts.messages.iter().filter(|(_, count)| *count > 0);
    let outcomes: String = outcomes.map(|(outcome, count)| format!(", {count} {}", outcome.name())).collect();
    tracing::info!("{} sessions open; {} requests{outcomes}", counts.open, counts.messages.total());
    store_result?;
    Ok(ExitCode::SUCCESS)
}
