//! HTTP/2 frames (RFC 9113), with fields as uncompressed literals.

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
pub const PADDED: u8 = 0x08;

pub fn encode_frame(frame_type: u8, flags: u8, stream_id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[frame_type, flags], &stream_id.to_be_bytes(), payload].concat()
}

/// What the client sends first, and what the server does.
pub fn encode_prefaces() -> [Vec<u8>; 2] {
    let settings = encode_frame(SETTINGS, 0, 0, &[]);
    [[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings].concat(), settings]
}

/// Each field is added to the dynamic table. Names and values have less than 127 bytes.
pub fn encode_fields(fields: &[(&str, &str)]) -> Vec<u8> {
    let encode_string = |text: &str| {
        assert!(text.len() < 127, "{text} needs a length of several bytes");
        super::prefix_length(1, text.as_bytes())
    };
    fields.iter().flat_map(|(name, value)| [vec![0x40], encode_string(name), encode_string(value)].concat()).collect()
}

/// A complete request or response.
pub fn encode_message(stream_id: u32, fields: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let flags = END_HEADERS | if body.is_empty() { END_STREAM } else { 0 };
    let mut frames = encode_frame(HEADERS, flags, stream_id, &encode_fields(fields));
    if !body.is_empty() {
        frames.extend(encode_frame(DATA, END_STREAM, stream_id, body));
    }
    frames
}
