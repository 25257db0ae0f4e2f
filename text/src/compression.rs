//! Detection of compressed input by its magic number.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
    Lz4,
    Zip,
}

impl Compression {
    /// The number of leading bytes that [`Self::detect`] needs.
    pub const MAGIC_BYTES: usize = 4;

    /// Returns the format whose magic number begins `prefix`.
    pub fn detect(prefix: &[u8]) -> Option<Self> {
        match prefix {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // pzstd begins with a skippable frame (RFC 8878, 3.1.2).
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Lz4),
            [b'P', b'K', 0x03, 0x04, ..] => Some(Self::Zip),
            _ => None,
        }
    }

    /// Returns the name of the format's command-line tool.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
            Self::Lz4 => "lz4",
            Self::Zip => "zip",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_magic_numbers_and_not_text() {
        let prefixes: [&[u8]; 5] = [b"\x1f\x8b\x08\0", b"\x50\x2a\x4d\x18", b"BZh9", b"BZh,1", b""];
        let expected = [Some(Compression::Gzip), Some(Compression::Zstd), Some(Compression::Bzip2), None, None];
        assert_eq!(prefixes.map(Compression::detect), expected);
    }
}
