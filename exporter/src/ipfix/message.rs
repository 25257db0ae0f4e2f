//! Packs records into the sets of one message (RFC 7011 section 3).

const VERSION: u16 = 10;
const MESSAGE_HEADER_LEN: usize = 16;
const SET_HEADER_LEN: usize = 4;
pub(super) const TEMPLATE_SET_ID: u16 = 2;
/// With IPv6 and UDP headers, this leaves 52 bytes of an Ethernet MTU for a tunnel.
const MAX_MESSAGE_LEN: usize = 1400;

pub(super) struct Message {
    bytes: Vec<u8>,
    /// The id and offset of the last set.
    last_set: Option<(u16, usize)>,
    pub data_record_count: u32,
}

impl Message {
    pub fn new() -> Self {
        Self { bytes: vec![0; MESSAGE_HEADER_LEN], last_set: None, data_record_count: 0 }
    }

    pub fn clear(&mut self) {
        self.bytes.truncate(MESSAGE_HEADER_LEN);
        (self.last_set, self.data_record_count) = (None, 0);
    }

    /// An empty message accepts any records, even if it must then be fragmented.
    pub fn has_capacity(&self, records: &[u8]) -> bool {
        self.last_set.is_none() || self.bytes.len() + SET_HEADER_LEN + records.len() <= MAX_MESSAGE_LEN
    }

    pub fn append(&mut self, set_id: u16, records: &[u8], data_record_count: u16) {
        let offset = self.last_set.filter(|&(id, _)| id == set_id).map_or(self.bytes.len(), |(_, offset)| offset);
        self.bytes.resize(self.bytes.len().max(offset + SET_HEADER_LEN), 0);
        self.bytes.extend_from_slice(records);
        self.write_header(offset, set_id);
        self.last_set = Some((set_id, offset));
        self.data_record_count += u32::from(data_record_count);
    }

    /// `sequence_number` is the number of data records that the session has sent before this message.
    pub fn finish(&mut self, export_seconds: u32, sequence_number: u32, observation_domain: u32) -> &[u8] {
        self.write_header(0, VERSION);
        let words = [export_seconds, sequence_number, observation_domain].map(u32::to_be_bytes);
        self.bytes[SET_HEADER_LEN..MESSAGE_HEADER_LEN].copy_from_slice(words.as_flattened());
        &self.bytes
    }

    /// Both a message and a set begin with a 16-bit value and their length, which here reaches to the end.
    fn write_header(&mut self, offset: usize, value: u16) {
        let header = [value, (self.bytes.len() - offset) as u16].map(u16::to_be_bytes);
        self.bytes[offset..][..SET_HEADER_LEN].copy_from_slice(header.as_flattened());
    }
}
