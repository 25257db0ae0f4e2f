//! A cursor for binary message formats.

/// A cursor over big-endian, length-prefixed data.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline]
    pub fn read_uint<const BYTES: usize>(&mut self) -> Option<usize> {
        Some(self.read_bytes(BYTES)?.iter().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// Reads a length of `BYTES` bytes, and then that many bytes.
    #[inline]
    pub fn read_vector<const BYTES: usize>(&mut self) -> Option<&'a [u8]> {
        let length = self.read_uint::<BYTES>()?;
        self.read_bytes(length)
    }
}
