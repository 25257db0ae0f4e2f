//! End-to-end tests of the `tapline` program. Those marked `#[ignore]` are the system tier: they need root or a real service.

mod applications;
mod delivery_live;
mod delivery_replay;
mod doctor_sample;
mod files;
mod generated;
mod ipfix;
mod live;
mod live_attribution;
mod live_doctor;
mod live_http2;
mod manual;
mod operation;
mod quality;
mod replay;
mod replay_delay;
mod rules;
mod stored_formats;
mod subscribers_formats;
mod subscribers_live;
mod subscribers_nat;
mod subscribers_proxy;
mod subscribers_redis;
mod subscribers_replay;
mod support;
