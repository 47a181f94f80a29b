//! `vkseq devices`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use vkseq::{Capabilities, Device, FastPath};

use crate::session::Options;

#[derive(Args)]
pub struct Devices {
    /// Prints a JSON list, with an object for each device
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let (restrictions, all) = (options.device_options(), Device::list()?);
        if options.needs_a_device() {
            options.open([])?.close()?;
        }
        let devices = all.into_iter().map(|device| restrictions.restrict(device)).enumerate();
        if self.json {
            let list = devices.map(|(index, device)| as_json(index, &device)).collect();
            writeln!(stdout(), "{:#}", serde_json::Value::Array(list))?;
        } else {
            for (index, device) in devices {
                write!(stdout(), "{}", as_text(index, &device))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn as_json(index: usize, device: &Capabilities) -> serde_json::Value {
    json!({
        "index": index,
        "name": device.name,
        "kind": kind(device),
        "driver": device.driver,
        "vulkan": version(device),
        "limits": {
            "buffer_bytes": device.buffer_bytes,
            "binding_bytes": device.binding_bytes,
            "bindings": device.bindings,
            "threads": device.threads,
            "shared_bytes": device.shared_bytes,
            "loop_turns": device.loop_turns,
        },
        "cores": device.cores,
        "registers": device.architecture.registers,
        "subgroup_size": device.subgroup_size,
        "cooperative_matrix": device.cooperative_matrix,
        "fast_paths": fast_paths(device, true),
    })
}

fn as_text(index: usize, device: &Capabilities) -> String {
    let (tensor, binding) = (device.buffer_bytes >> 20, device.binding_bytes >> 20);
    let list = |names: Vec<String>| (!names.is_empty()).then(|| names.join(", "));
    let rows = [
        ("kind", Some(kind(device))),
        ("driver", Some(format!("{}, Vulkan {}", device.driver, version(device)))),
        ("tensors", Some(format!("up to {tensor} MiB, {binding} MiB in one binding"))),
        (
            "workgroups",
            Some(format!("{} threads, {} KiB", device.threads, device.shared_bytes >> 10)),
        ),
        ("cores", device.cores.map(|cores| cores.to_string())),
        ("registers", Some(format!("{} a thread", device.architecture.registers))),
        ("subgroups", device.subgroup_size.map(|size| format!("{size} lanes"))),
        ("matrices", device.cooperative_matrix.map(|side| format!("{side} x {side} x {side}"))),
        ("fast paths", list(fast_paths(device, true))),
        ("without", list(fast_paths(device, false))),
    ];
    let rows =
        rows.into_iter().filter_map(|(key, value)| Some(format!("   {key:<12}{}\n", value?)));
    format!("{index}: {}\n{}", device.name, String::from_iter(rows))
}

fn kind(device: &Capabilities) -> String {
    format!("{:?}", device.kind).to_lowercase()
}

fn version(device: &Capabilities) -> String {
    device.vulkan.map(|part| part.to_string()).join(".")
}

/// In the names that `--without` takes.
fn fast_paths(device: &Capabilities, present: bool) -> Vec<String> {
    let paths = FastPath::ALL.iter().filter(|&&path| device.has(path) == present);
    paths.map(|path| path.name().to_owned()).collect()
}
