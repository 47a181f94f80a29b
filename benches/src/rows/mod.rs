//! The work of each row, with its expected results.

mod attention;
mod batch;
mod conv;
mod ctc;
mod embedding;
mod language_model;
mod matmul;
mod matrix_state;
mod memory;
pub mod model;
mod recurrent;
mod scanned;

use anyhow::{Result, bail};
use vkseq::ops::Cell;
use vkseq::{Device, DeviceOptions};

use crate::data::Data;
use crate::measure::Work;
use crate::name::Name;

/// `options` are those of the device.
pub fn prepare(device: &Device, options: &DeviceOptions, name: &str) -> Result<Work> {
    let name = &Name::new(name);
    let data = &mut Data::new(device, name.dtype());
    match name.parts() {
        ["lstm", "fwd" | "train", ..] => recurrent::sequence(data, name, Cell::Lstm),
        ["gru", "fwd" | "train", ..] => recurrent::sequence(data, name, Cell::GRU),
        ["stream", ..] => recurrent::stream(data, name),
        ["lm", "step", ..] => language_model::step(data, name),
        ["matmul", ..] => matmul::product(data, name),
        ["linear", ..] => matmul::linear(data, name),
        ["conv1d" | "conv2d", "fwd" | "train", ..] => conv::layer(data, name),
        ["attention", "fwd", ..] => attention::heads(data, name),
        ["delta" | "kda" | "ssd" | "gla" | "rwkv7", "fwd" | "train", ..] => {
            matrix_state::sequence(data, name)
        }
        ["ctc", ..] => ctc::loss(data, name),
        ["embedding", "fwd", ..] => embedding::lookup(data, name),
        ["embedding", "bag", ..] => embedding::bags(data, name),
        ["embedding", "bwd", ..] => embedding::gradient(data, name),
        ["embedding", "bwd_fixed_order", ..] => {
            data.device = Device::new(&options.clone().deterministic(true))?;
            embedding::gradient(data, name)
        }
        ["copy"] => memory::copy(data),
        ["transpose"] => memory::transpose(data),
        ["add_gelu"] => memory::add_gelu(data),
        ["layer_norm_gelu", ..] => memory::layer_norm_gelu(data, name.size("d")?),
        ["cumsum", shape, ..] => memory::cumsum(data, shape, name.optional("axis").unwrap_or(0)),
        ["chain"] => memory::chain(data),
        ["sum", shape, ..] => memory::sum(data, shape, name.optional("axis").unwrap_or(0)),
        ["linear_recurrence", shape, ..] => memory::linear_recurrence(data, shape),
        _ => bail!("is no kind of row; rows.txt has the kinds"),
    }
}
