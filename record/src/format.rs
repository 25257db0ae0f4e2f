//! The formats of files and Kafka messages.

use std::sync::Arc;

use crate::EncoderFactory;

/// How consecutive records are delimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A newline follows each record. A Kafka message holds one record.
    Lines,
    /// A varint length precedes each record. A Kafka message holds many records.
    LengthDelimited,
}

macro_rules! formats {
    ($($variant:ident = $number:literal, $name:literal, $framing:ident, $encoder:ty;)*) => {
        /// The encoding of a file or Kafka message. The spool stores the discriminant, so it must never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Format { $($variant = $number,)* }

        impl Format {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub const fn framing(self) -> Framing {
                match self { $(Self::$variant => Framing::$framing,)* }
            }

            pub fn encoder_factory(self) -> EncoderFactory {
                match self { $(Self::$variant => Arc::new(|| Box::new(<$encoder>::default())),)* }
            }
        }
    };
}

formats! {
    Json = 0, "json", Lines, crate::json::JsonLinesEncoder;
    Protobuf = 1, "protobuf", LengthDelimited, crate::protobuf::ProtobufEncoder;
}

impl Format {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(name))
    }
}
