//! The XDP program and the types that it shares with user space.
//!
//! The program's source is in `program/`, which `scripts/build-ebpf.sh` compiles into the [`get_object`] bytes.

#![cfg_attr(not(test), no_std)]

mod maps;
mod metadata;
mod owner;
mod shunt;

pub use maps::{BufferCounters, PORT_BITMAP_WORDS, ProgramDrop, locate_port_bit, mirror_format};
pub use metadata::FrameMetadata;
pub use owner::{RSS_KEY_UNIT, compute_owner};
pub use shunt::ShuntKey;

/// Returns the compiled program, aligned as an ELF parser requires.
pub fn get_object() -> &'static [u8] {
    #[repr(align(8))]
    struct Aligned<T: ?Sized>(T);
    static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../tapline.bpf.o"));
    &OBJECT.0
}
