//! Unsigned LEB128 integers, the elements of stored histograms and bitmaps.

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
pub use tapline_analytics_store::varint::write_varint;

/// Removes one integer from the start of `input`.
#[inline(always)]
pub fn read_varint(input: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for (index, &byte) in input.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(build_unterminated_error())
}

#[cold]
fn build_unterminated_error() -> DataFusionError {
    exec_datafusion_err!("the argument is not a histogram or a bitmap: it has an unterminated integer")
}
