//! The ClientHello of SSL 3.0 to TLS 1.3 (RFC 8446 section 4.1.2).

use tapline_net::Side;
use tapline_record::{Field, RecordType, Timestamp};

use crate::app::cursor::Cursor;
use crate::app::host::append_host;
use crate::application::Application;
use crate::context::ParserContext;
use crate::fields::{FieldBuffer, append_list_item};
use crate::limits::MAX_HEAD_BYTES;

/// The handshake message type.
pub(super) const CLIENT_HELLO: u8 = 1;
/// The first byte of the version, from SSL 3.0 on.
pub(super) const MAJOR_VERSION: u8 = 3;
/// The first byte of the version in drafts of TLS 1.3.
const DRAFT_MAJOR_VERSION: u8 = 0x7f;
/// The message type and a 24-bit length.
const HANDSHAKE_HEADER_LEN: usize = 4;
const VERSION_LEN: usize = 2;
const RANDOM_LEN: usize = 32;
const MAX_SESSION_ID_LEN: usize = 32;

const EXTENSION_SERVER_NAME: usize = 0;
const EXTENSION_ALPN: usize = 16;
const EXTENSION_ENCRYPTED_CLIENT_HELLO: usize = 0xfe0d;
/// The only entry type of a server name list (RFC 6066 section 3).
const NAME_TYPE_HOST_NAME: u8 = 0;

/// How much of a ClientHello some bytes contain.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Completeness {
    Complete,
    /// At least this many bytes are needed in total.
    Needs(usize),
    Invalid,
}

/// Tests whether the handshake message `message` is a complete ClientHello.
#[inline]
pub(crate) fn check_completeness(message: &[u8]) -> Completeness {
    const MIN_LEN: usize = HANDSHAKE_HEADER_LEN + VERSION_LEN;
    let body_len = Cursor(message.get(1..).unwrap_or_default()).read_uint::<3>();
    let total_len = body_len.map_or(MIN_LEN, |body_len| HANDSHAKE_HEADER_LEN + body_len);
    let is_valid = (MIN_LEN..=MAX_HEAD_BYTES).contains(&total_len)
        && matches!(message.first(), None | Some(&CLIENT_HELLO))
        && matches!(message.get(HANDSHAKE_HEADER_LEN), None | Some(&(MAJOR_VERSION | DRAFT_MAJOR_VERSION)));
    match is_valid {
        false => Completeness::Invalid,
        true if message.len() >= total_len => Completeness::Complete,
        true => Completeness::Needs(total_len),
    }
}

/// The fields of a ClientHello, borrowed from the message.
#[derive(Debug, Default)]
pub(crate) struct ClientHello<'a> {
    pub random: &'a [u8],
    pub server_name: Option<&'a [u8]>,
    alpn: &'a [u8],
    has_ech: bool,
}

impl<'a> ClientHello<'a> {
    /// Parses a possibly truncated handshake message. Returns `None` if it is invalid or ends before the extensions.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let body_len = Cursor(message.get(1..)?).read_uint::<3>()?;
        let mut body = Cursor(&message[HANDSHAKE_HEADER_LEN..message.len().min(HANDSHAKE_HEADER_LEN + body_len)]);
        body.read_bytes(VERSION_LEN)?;
        let mut hello = Self { random: body.read_bytes(RANDOM_LEN)?, ..Self::default() };
        let _session_id = body.read_vector::<1>().filter(|id| id.len() <= MAX_SESSION_ID_LEN)?;
        let _cipher_suites = body.read_vector::<2>().filter(|suites| suites.len() % 2 == 0)?;
        let _compression_methods = body.read_vector::<1>()?;
        let _extensions_len = body.read_uint::<2>();
        while let (Some(extension_type), Some(data)) = (body.read_uint::<2>(), body.read_vector::<2>()) {
            match (extension_type, data) {
                (EXTENSION_SERVER_NAME, [_, _, NAME_TYPE_HOST_NAME, entry @ ..]) if hello.server_name.is_none() => {
                    hello.server_name = Cursor(entry).read_vector::<2>();
                }
                (EXTENSION_ALPN, _) => hello.alpn = Cursor(data).read_vector::<2>().unwrap_or_default(),
                (EXTENSION_ENCRYPTED_CLIENT_HELLO, _) => hello.has_ech = true,
                _ => {}
            }
        }
        Some(hello)
    }

    /// Emits a `tls` or `quic` record, and sets the flow's host.
    pub fn emit_record(&self, record_type: RecordType, time: Timestamp, client: Side, context: &mut ParserContext<'_>) {
        let fields = FieldBuffer::new(
            context.buffers,
            [
                (Field::Host, &|text| append_host(self.server_name.unwrap_or_default(), text)),
                (Field::Alpn, &|text| self.append_alpn(text)),
            ],
        );
        let application = if record_type == RecordType::Quic { Application::Quic } else { Application::Tls };
        context.describe_flow(client, application, fields.get(Field::Host));
        if let Some(mut record) = context.begin_record(record_type, time, client) {
            record.add_text_fields(&fields);
            if self.has_ech {
                record.add_number(Field::Ech, 1);
            }
        }
        context.buffers.release(fields.text);
    }

    fn append_alpn(&self, text: &mut Vec<u8>) {
        let (start, mut list) = (text.len(), Cursor(self.alpn));
        while let Some(name) = list.read_vector::<1>() {
            // GREASE values (RFC 8701 section 2) identify no protocol.
            let is_grease = matches!(name, [high, low] if high == low && high & 0x0f == 0x0a);
            if !name.is_empty() && !is_grease {
                append_list_item(text, start, |text| text.extend_from_slice(name));
            }
        }
    }
}
