//! Static dispatch over the list of protocols.

/// Declares `Protocol`, which names a parser type; `AnyParser`, which holds one; and `dispatch!`, which calls it.
macro_rules! register_protocols {
    ($($variant:ident($type:ty),)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Protocol { $($variant,)+ }

        #[derive(serde::Serialize, serde::Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "the largest is the most common, and a box would cost a cache miss")]
        pub(crate) enum AnyParser { $($variant($type),)+ }

        impl Protocol {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            #[inline]
            pub fn create_parser(self) -> AnyParser {
                match self { $(Self::$variant => AnyParser::$variant(<$type>::default()),)+ }
            }

            #[inline]
            pub fn port(self) -> Option<u16> {
                match self { $(Self::$variant => <$type>::PORT,)+ }
            }

            #[inline]
            pub fn detect(self, bytes: &[u8], position: StreamPosition) -> Option<Detection> {
                match self { $(Self::$variant => <$type>::detect(bytes, position),)+ }
            }

            #[inline]
            pub fn detect_datagram(self, ports: [u16; 2], payload: &[u8]) -> bool {
                match self { $(Self::$variant => <$type>::detect_datagram(ports, payload),)+ }
            }
        }

        impl AnyParser {
            #[inline]
            pub fn protocol(&self) -> Protocol {
                match self { $(Self::$variant(_) => Protocol::$variant,)+ }
            }
        }

        /// `dispatch!(any_parser, parser => expression)` evaluates the expression with the concrete parser.
        macro_rules! dispatch {
            ($any:expr, $parser:ident => $call:expr) => {
                match $any { $($crate::app::AnyParser::$variant($parser) => $call,)+ }
            };
        }
        pub(crate) use dispatch;
    };
}

pub(super) use register_protocols;
