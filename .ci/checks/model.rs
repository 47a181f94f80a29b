//! Runs a model of one ReLU, as a program outside the checkout.

use vkseq::{Device, DeviceOptions, Tensor};
use vkseq_onnx::{Model, Options};

const RELU: &[u8] = b"\x3a\x1e\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\x62\x03\x0a\x01y\x42\x02\x10\x11";

fn main() -> anyhow::Result<()> {
    let device = Device::new(&DeviceOptions::default())?;
    let relu = Model::from_bytes(RELU)?.prepare(&device, &Options::default().shape("x", &[2]))?;
    let x = Tensor::from_slice(&device, &[-1f32, 2.0], &[2])?;
    device.run(|rec| relu.record(rec, &[("x", &x)], &[("y", &x)], None))?;
    assert_eq!(x.to_vec::<f32>()?, [0.0, 2.0]);
    Ok(())
}
