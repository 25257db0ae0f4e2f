//! The first stage: frames are decoded to their innermost IP packets, and fragments are reassembled.

mod decoder;
mod ip;
mod layers;
mod link;
mod mirror;
mod numbers;
mod ppp;
mod reassembly;
mod tunnel;

pub use decoder::{PacketDecoder, PacketSink};
