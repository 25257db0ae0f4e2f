//! Adds flows whose payload is no longer needed to the XDP program's table.

use std::os::fd::AsFd;

use aya::maps::{HashMap, Map, MapData};
use tapline_ebpf::ShuntKey;

use crate::error::{Context, Error};
use crate::live::program::LOAD_ACTION;

/// The capacity of an interface's table, in flow directions. The least recently used entry is evicted.
pub(super) const MAX_SHUNTED_FLOWS: u32 = 1 << 18;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Key(ShuntKey);

// SAFETY: it is integers without padding.
unsafe impl aya::Pod for Key {}

/// One worker's handle on the tables of all interfaces.
#[derive(Default)]
pub struct Shunt {
    tables: Vec<HashMap<MapData, Key, u32>>,
}

impl Shunt {
    pub(in crate::live) fn add_table(&mut self, table: &MapData, name: &str) -> Result<(), Error> {
        let duplicate = MapData::from_fd(table.fd().as_fd().try_clone_to_owned().context(LOAD_ACTION, name)?)
            .context(LOAD_ACTION, name)?;
        self.tables.push(Map::LruHashMap(duplicate).try_into().context(LOAD_ACTION, name)?);
        Ok(())
    }

    /// Makes the program truncate long packets of this direction shortly after their TCP or UDP header.
    ///
    /// The source comes first, and `sequence` is one of its recent TCP sequence numbers. Costs one system call.
    pub fn add(&mut self, addresses: &[[u8; 16]; 2], ports: [u16; 2], protocol: u8, sequence: u32) {
        let key = Key(ShuntKey::new(addresses, ports, protocol));
        // After a failure, the packets only continue to arrive complete.
        self.tables.iter_mut().for_each(|table| drop(table.insert(&key, &sequence, 0)));
    }
}
