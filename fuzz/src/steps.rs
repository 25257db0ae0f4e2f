//! A fuzzer's input as a series of messages, each with a byte that selects how it is sent.

/// Mutations that insert or remove bytes leave a separator working, which they would not a length.
const SEPARATOR: &[u8] = b"<|>";

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub control: u8,
    pub bytes: &'a [u8],
}

pub fn read(mut input: &[u8]) -> impl Iterator<Item = Step<'_>> {
    std::iter::from_fn(move || {
        let control = *input.split_off_first()?;
        let end = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(input.len());
        let bytes = &input[..end];
        input = input.get(end + SEPARATOR.len()..).unwrap_or_default();
        Some(Step { control, bytes })
    })
}

pub fn write(input: &mut Vec<u8>, control: u8, bytes: &[u8]) {
    input.push(control);
    input.extend([bytes, SEPARATOR].concat());
}

/// In the `quic` target, the control bit that has a step's bytes sent as the frames of a protected Initial.
pub const PROTECT: u8 = 0x80;
