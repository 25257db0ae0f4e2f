//! Types that the parsers of both container formats share.

use crate::Frame;

/// The record at the start of a byte slice.
pub(super) enum Record<'a> {
    /// A frame, and the length of its record.
    Packet(Frame<'a>, usize),
    /// A file header, metadata or invalid data.
    Other,
    /// A record whose end has not been read yet.
    Incomplete,
}

/// Why the rest of a file cannot be parsed.
pub(super) type FormatError = &'static str;

/// The byte order of the machine that wrote a file.
#[derive(Clone, Copy)]
pub(super) enum ByteOrder {
    Little,
    Big,
}

macro_rules! define_readers {
    ($($name:ident: $integer:ty),*) => {$(
        /// Panics if the field at `offset` is not inside `bytes`.
        #[inline(always)]
        pub fn $name(self, bytes: &[u8], offset: usize) -> $integer {
            let field = bytes[offset..offset + size_of::<$integer>()].try_into().expect("the range has the type's size");
            match self {
                Self::Little => <$integer>::from_le_bytes(field),
                Self::Big => <$integer>::from_be_bytes(field),
            }
        }
    )*};
}

impl ByteOrder {
    pub const ALL: [Self; 2] = [Self::Little, Self::Big];

    define_readers!(read_u16: u16, read_u32: u32, read_i64: i64);
}
