use crate::{Capabilities, Error, Result};

/// The index of the device that `wanted` names, or of the best one.
pub(super) fn choose(devices: &[Capabilities], wanted: Option<&str>) -> Result<usize> {
    let too_old = |index: usize| devices[index].vulkan < [1, 2, 0];
    let matches =
        |&index: &usize| match wanted.map(|text| (text.parse::<usize>(), text.to_lowercase())) {
            None => true,
            // "3060" is a part of a name, unless there are that many devices.
            Some((Ok(number), _)) if number < 100 => number == index,
            Some((_, part)) => devices[index].name.to_lowercase().contains(&part),
        };
    let best = (0..devices.len())
        .filter(matches)
        .min_by_key(|&index| (too_old(index), devices[index].kind));
    match best {
        Some(index) if too_old(index) => {
            let Capabilities { name, vulkan: [major, minor, _], .. } = &devices[index];
            Err(Error::Unsupported(format!(
                "{name} has Vulkan {major}.{minor} and vkseq needs 1.2; update its driver"
            )))
        }
        Some(index) => Ok(index),
        None => {
            let names: Vec<_> = devices
                .iter()
                .enumerate()
                .map(|(index, device)| format!("{index}: {}", device.name))
                .collect();
            Err(Error::NoSuchDevice {
                wanted: wanted.unwrap_or_default().to_owned(),
                found: names.join(", "),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceKind;

    #[test]
    fn devices_are_chosen_by_kind_index_or_name() {
        let device = |name: &str, kind, minor| Capabilities {
            name: name.into(),
            kind,
            vulkan: [1, minor, 0],
            ..Default::default()
        };
        let all = [
            device("llvmpipe", DeviceKind::Cpu, 3),
            device("Old Radeon", DeviceKind::Discrete, 1),
            device("GeForce RTX 3060", DeviceKind::Discrete, 3),
        ];
        let choose = |wanted| choose(&all, wanted).map_err(|error| error.to_string());
        assert_eq!(choose(None), Ok(2));
        assert_eq!(choose(Some("0")), Ok(0));
        assert_eq!(choose(Some("3060")), Ok(2));
        assert_eq!(choose(Some("LLVM")), Ok(0));
        assert!(choose(Some("radeon")).unwrap_err().contains("has Vulkan 1.1"));
        assert!(choose(Some("3")).unwrap_err().contains("2: GeForce RTX 3060"));
    }
}
