//! The saved form of a pipeline cache: a CRC-32, then the driver's data. Drivers recognise
//! another device's or version's data themselves, but damaged data is undefined behaviour.

pub(super) fn seal(data: &[u8]) -> Vec<u8> {
    [&crc32fast::hash(data).to_le_bytes(), data].concat()
}

/// The driver's data, or none if it is damaged.
pub(super) fn unseal(saved: &[u8]) -> &[u8] {
    match saved.split_first_chunk() {
        Some((&checksum, data)) if u32::from_le_bytes(checksum) == crc32fast::hash(data) => data,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_anywhere_leaves_an_empty_cache() {
        let saved = seal(b"driver data");
        assert_eq!(unseal(&saved), b"driver data");
        for place in 0..saved.len() {
            let mut damaged = saved.clone();
            damaged[place] ^= 0x10;
            assert_eq!(unseal(&damaged), b"");
            assert_eq!(unseal(&saved[..place]), b"");
        }
    }
}
