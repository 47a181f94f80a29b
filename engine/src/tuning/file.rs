//! The stored form of a tuning: JSON with a checksum of its values, so that how it is laid out or
//! encoded does not matter.

use serde_json::{Value, json};

use super::Tuning;
use crate::{Capabilities, Costs, FastPath};

const FORMAT: u64 = 1;
/// Of cores, and of the cycles of a cost.
pub(super) const MOST: usize = 1 << 20;

struct Stored {
    device: String,
    driver: String,
    cores: usize,
    costs: Costs,
    without: Vec<FastPath>,
}

impl Tuning {
    /// A small text file for [`DeviceOptions::tuning`](crate::DeviceOptions::tuning).
    pub fn to_bytes(&self) -> Vec<u8> {
        let stored = Stored {
            device: self.device.name.clone(),
            driver: self.device.driver.clone(),
            cores: self.cores,
            costs: self.costs,
            without: self.faults.iter().map(|&(path, _)| path).collect(),
        };
        format!("{:#}\n", stored.to_json()).into_bytes()
    }
}

impl Capabilities {
    /// With a stored tuning, or else why that is set aside. A count of cores that is known stays.
    pub(crate) fn tuned(&self, bytes: &[u8]) -> Result<Self, String> {
        let all: Value =
            serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).unwrap_or_default();
        let set_aside =
            |why: &str| Err(format!("the tuning is set aside, since {why}; tune again"));
        let stored = match (all["format"].as_u64(), Stored::from_json(&all)) {
            (Some(FORMAT), Some(stored)) if all["checksum"] == stored.checksum() => stored,
            (Some(later @ 2..), _) => {
                return set_aside(&format!("its format, {later}, is a later release's"));
            }
            _ => return set_aside("it is damaged, or is no tuning"),
        };
        if stored.device != self.name {
            return set_aside(&format!("it is for the device {:?}", stored.device));
        } else if stored.driver != self.driver {
            return set_aside(&format!("it is for the driver {:?}", stored.driver));
        }
        let mut tuned = stored.without.into_iter().fold(self.clone(), Self::without);
        tuned.cores.get_or_insert(stored.cores);
        tuned.architecture.costs = stored.costs;
        Ok(tuned)
    }
}

impl Stored {
    fn to_json(&self) -> Value {
        let mut costs = self.costs;
        json!({
            "format": FORMAT,
            "device": self.device,
            "driver": self.driver,
            "cores": self.cores,
            "costs": Value::from_iter(costs.by_name().map(|(name, cycles)| (name, *cycles))),
            "without": Value::from_iter(self.without.iter().map(|path| path.name())),
            "checksum": self.checksum(),
        })
    }

    fn from_json(all: &Value) -> Option<Self> {
        let count = |value: &Value| {
            usize::try_from(value.as_u64()?).ok().filter(|count| (1..=MOST).contains(count))
        };
        let mut costs = Costs::H100;
        for (name, cycles) in costs.by_name() {
            *cycles = count(&all["costs"][name])?;
        }
        let without = all["without"].as_array()?.iter().map(|name| FastPath::named(name.as_str()?));
        Some(Self {
            device: all["device"].as_str()?.into(),
            driver: all["driver"].as_str()?.into(),
            cores: count(&all["cores"])?,
            costs,
            without: without.collect::<Option<_>>()?,
        })
    }

    /// The CRC-32 of the values, a line each.
    fn checksum(&self) -> u32 {
        let mut costs = self.costs;
        let mut lines = vec![self.device.clone(), self.driver.clone(), self.cores.to_string()];
        lines.extend(costs.by_name().map(|(_, cycles)| cycles.to_string()));
        lines.extend(self.without.iter().map(|path| path.name().to_owned()));
        crc32fast::hash(lines.join("\n").as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 1. Its checksum is from Python's `zlib.crc32`.
    const FILE: &str = r#"{"format": 1, "device": "arc", "driver": "ANV 25", "cores": 28,
        "costs": {"dispatch": 9000, "trip": 1500, "load": 400, "barrier": 60, "kibibyte": 50, "matrix_product": 99},
        "without": ["float-atomics"], "checksum": 2419454355}"#;

    fn arc() -> Capabilities {
        Capabilities {
            driver: "ANV 25".into(),
            cores: None,
            ..Capabilities::described("arc").unwrap()
        }
    }

    #[test]
    fn a_file_gives_its_cores_costs_and_faults_however_it_was_saved() {
        let tuned = arc().tuned(FILE.as_bytes()).unwrap();
        assert_eq!((tuned.cores, tuned.architecture.costs.trip), (Some(28), 1500));
        assert!(!tuned.float_atomics && tuned.resides_by_default() && !arc().resides_by_default());
        let windows = format!("\u{feff}{}\r\n", FILE.replace('\n', "\r\n"));
        let utf_16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [windows.as_bytes(), &utf_16] {
            assert_eq!(arc().tuned(bytes).unwrap(), tuned);
        }
        let told = Capabilities { cores: Some(32), ..arc() };
        assert_eq!(told.tuned(FILE.as_bytes()).unwrap().cores, Some(32));
    }

    #[test]
    fn damage_anywhere_sets_it_aside() {
        for place in 0..FILE.len() {
            let mut damaged = FILE.as_bytes().to_vec();
            damaged[place] ^= 1;
            assert!(arc().tuned(&damaged).is_err(), "at {place}");
            assert!(arc().tuned(&damaged[..place]).unwrap_err().contains("damaged"));
        }
    }

    #[test]
    fn that_of_another_device_driver_or_release_is_set_aside() {
        let note = |device: Capabilities, file: &str| device.tuned(file.as_bytes()).unwrap_err();
        assert!(
            note(Capabilities { name: "B580".into(), ..arc() }, FILE).contains("device \"arc\"")
        );
        assert!(
            note(Capabilities { driver: "ANV 26".into(), ..arc() }, FILE)
                .contains("driver \"ANV 25\"")
        );
        assert!(note(arc(), r#"{"format": 2}"#).contains("a later release's"));
    }
}
