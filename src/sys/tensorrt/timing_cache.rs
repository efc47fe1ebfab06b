//! Makes a timing cache readable for TensorRT 8.5, which JetPack 5 has.
//!
//! That version refuses its own caches with "The timing cache will not be used!", because it cannot read back the code
//! generator's section at their end. It accepts one in which that section is empty. The layout here is not documented,
//! and comes from caches that 8.5.2 wrote, so a cache whose length or last section does not fit it is left as it is.

const MAGIC: &[u8] = b"ptrt";
/// The header ends with the length of all that follows it.
const HEADER_BYTES: usize = 24;
const SECTION_TEXT: &[u8] = b"file_format_version=";

/// What stands before the section's text. It gives the length twice.
fn section_start(len: usize) -> Vec<u8> {
    let len = (len as u64).to_le_bytes();
    [&[0x08, 0x80, 0x01, 0x00][..], &len, &[0x01, 0x80, 0x03, 0x80, 0x01, 0x00], &len].concat()
}

/// `None` if the cache does not have the known layout.
pub fn without_generator_section(cache: &[u8]) -> Option<Vec<u8>> {
    let (header, body) = cache.split_at_checked(HEADER_BYTES)?;
    let header = header.strip_suffix(&(body.len() as u64).to_le_bytes()).filter(|it| it.starts_with(MAGIC))?;
    let text = memchr::memmem::find(body, SECTION_TEXT)?;
    let timings = body[..text].strip_suffix(&section_start(body.len() - text)[..])?;
    let body = [timings, &section_start(0)].concat();
    Some([header, &(body.len() as u64).to_le_bytes(), &body].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cache with no timings, as 8.5.2 writes it, but with a GPU's id of zeros.
    const WRITTEN: &str = "\
        7074727400000000e800000000000000b30000000000000018800100100000000000000001800c80010010000000000000000000\
        000000000000000000000000000018800100100000000000000001800c8001001000000000000000616135366138383539316535\
        62396336088001000000000000000000088001003900000000000000018003800100390000000000000066696c655f666f726d61\
        745f76657273696f6e3d310a302e302e302e305f302e302e302e305f302e302e302e305f643261376238643562610a";
    const ACCEPTED: &str = "\
        7074727400000000e8000000000000007a0000000000000018800100100000000000000001800c80010010000000000000000000\
        000000000000000000000000000018800100100000000000000001800c8001001000000000000000616135366138383539316535\
        623963360880010000000000000000000880010000000000000000000180038001000000000000000000";

    #[test]
    fn the_section_is_emptied_and_any_other_layout_is_left_alone() {
        let [written, accepted] = [WRITTEN, ACCEPTED].map(|text| hex::decode(text).unwrap());
        assert_eq!(without_generator_section(&written).unwrap(), accepted);
        assert_eq!(without_generator_section(&accepted), None);
        for len in 0..written.len() {
            assert_eq!(without_generator_section(&written[..len]), None, "{len}");
        }
    }
}
