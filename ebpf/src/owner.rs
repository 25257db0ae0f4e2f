//! Maps a pair of addresses to the worker that owns their traffic.
//!
//! This is the Toeplitz hash of a NIC that hashes on addresses alone, with a key that repeats every 16 bits
//! (Woo and Park, "Scalable TCP Session Monitoring with Symmetric Receive-side Scaling"). Under such a key the hash
//! depends only on the exclusive or of the input's 16-bit words, which makes it symmetric and cheap.

/// Repeated to the length of a NIC's RSS key, this makes the NIC agree with [`compute_owner`].
pub const RSS_KEY_UNIT: [u8; 2] = [0x6d, 0x5a];

/// The size of the emulated RSS indirection table. If the worker count is a power of two, every size gives the same
/// result.
const TABLE_SIZE: u32 = 512;

/// The low 16 bits of the hash of each value of a word's first byte.
static TOEPLITZ: [u16; 256] = {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (byte, bit) = (index / 8, index % 8);
        if byte & (0x80 >> bit) != 0 {
            table[byte] ^= u16::from_be_bytes(RSS_KEY_UNIT).rotate_left(bit as u32);
        }
        index += 1;
    }
    table
};

/// Returns the index, below `worker_count`, of the worker that owns packets between `a` and `b` in either direction.
///
/// IPv4 addresses are IPv4-mapped, `::ffff:a.b.c.d`.
#[inline]
pub fn compute_owner(a: &[u8; 16], b: &[u8; 16], worker_count: u32) -> u32 {
    let combined = u128::from_ne_bytes(*a) ^ u128::from_ne_bytes(*b);
    compute_owner_from_words((combined >> 64) as u64 ^ combined as u64, worker_count)
}

/// Equivalent to [`compute_owner`], given the exclusive or of both addresses' words in network byte order.
#[inline(always)]
pub(crate) fn compute_owner_from_words(words: u64, worker_count: u32) -> u32 {
    let half = (words >> 32) as u32 ^ words as u32;
    let [first, second] = ((half >> 16) as u16 ^ half as u16).to_ne_bytes();
    let hash = TOEPLITZ[usize::from(first)] ^ TOEPLITZ[usize::from(second)].swap_bytes();
    (u32::from(hash) % TABLE_SIZE).checked_rem(worker_count).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    fn map_ipv4(address: u32) -> [u8; 16] {
        Ipv4Addr::from(address).to_ipv6_mapped().octets()
    }

    /// Computes the Toeplitz hash bit by bit, as a NIC does.
    fn compute_nic_hash(input: &[u8]) -> u32 {
        let key = u32::from(u16::from_be_bytes(RSS_KEY_UNIT)) * 0x1_0001;
        let set_bits = (0..input.len() * 8).filter(|bit| input[bit / 8] & (0x80 >> (bit % 8)) != 0);
        set_bits.fold(0, |hash, bit| hash ^ key.rotate_left(bit as u32))
    }

    #[test]
    fn owner_matches_nic_hash_in_both_directions() {
        for n in 1..2000u128 {
            let [a, b] = [n, n + 7777].map(|n| n.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835));
            let worker_count = n as u32 % 24 + 1;
            let v4 = compute_nic_hash(&[(a as u32).to_be_bytes(), (b as u32).to_be_bytes()].concat())
                % TABLE_SIZE
                % worker_count;
            assert_eq!(compute_owner(&map_ipv4(a as u32), &map_ipv4(b as u32), worker_count), v4);
            assert_eq!(compute_owner(&map_ipv4(b as u32), &map_ipv4(a as u32), worker_count), v4);
            let v6 = compute_nic_hash(&[a.to_be_bytes(), b.to_be_bytes()].concat()) % TABLE_SIZE % worker_count;
            assert_eq!(compute_owner(&b.to_be_bytes(), &a.to_be_bytes(), worker_count), v6);
        }
    }

    #[test]
    fn sequential_pool_with_one_server_is_balanced() {
        let prefix = |n: u32, length: u32| (0x2001_0db8 << 96 | u128::from(n) << (128 - length) | 1).to_be_bytes();
        let v6_server = Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 0x53).octets();
        for worker_count in [2, 3, 4, 6, 8, 12, 16, 32] {
            let mut loads = vec![[0u32; 3]; worker_count as usize];
            for n in 0..4096 {
                loads[compute_owner(&map_ipv4(0x6440_0000 + n), &map_ipv4(0xc000_0250), worker_count) as usize][0] += 1;
                loads[compute_owner(&prefix(n, 64), &v6_server, worker_count) as usize][1] += 1;
                loads[compute_owner(&prefix(n, 56), &v6_server, worker_count) as usize][2] += 1;
            }
            assert!(
                loads.iter().flatten().all(|load| load * worker_count < 4096 * 11 / 10),
                "{worker_count}: {loads:?}"
            );
        }
    }
}
