//! A minimal AF_XDP receiver, the baseline of `bench/live.py`: it counts the packets on queue 0
//! of an interface, under libxdp's own program, and prints the count after a second without any.

use std::error::Error;
use std::time::Instant;

use xsk_rs::config::{FrameSize, QueueSize, SocketConfig, UmemConfig};
use xsk_rs::{FrameDesc, Socket, Umem};

const RING_SIZE: u32 = 16_384;

fn main() -> Result<(), Box<dyn Error>> {
    let interface = std::env::args().nth(1).ok_or("usage: bare IFACE")?.parse()?;
    let pool = UmemConfig::builder()
        .frame_size(FrameSize::new(2048)?)
        .fill_queue_size(QueueSize::new(2 * RING_SIZE)?)
        .build()?;
    let (umem, buffers) = Umem::new(pool, RING_SIZE.try_into()?, false)?;
    let config = SocketConfig::builder().rx_queue_size(QueueSize::new(RING_SIZE)?).build();
    // SAFETY: this is the pool's only socket.
    let (_, mut socket, rings) = unsafe { Socket::new(config, &umem, &interface, 0) }?;
    let (mut fill, _) = rings.ok_or("the queue is in use")?;
    // SAFETY: the buffers are the pool's.
    unsafe { fill.produce(&buffers) };
    eprintln!("capturing");

    let (mut burst, mut packet_count, mut last_arrival) = ([FrameDesc::default(); 64], 0, Instant::now());
    while packet_count == 0 || last_arrival.elapsed().as_secs() < 1 {
        // SAFETY: buffers go from the socket straight back to its pool.
        let count = unsafe {
            let count = socket.consume(&mut burst);
            fill.produce(&burst[..count])
        };
        if count > 0 {
            (packet_count, last_arrival) = (packet_count + count, Instant::now());
        } else {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
    println!("{packet_count}");
    Ok(())
}
