//! An idle GPU lowers its clocks to a quarter, and light work does not raise them again. CUDA keeps
//! them up for as long as a context is open, so the benchmark raises them before each row.

use std::time::{Duration, Instant};

use vkseq::ops::{self, Matmul};
use vkseq::{DType, Device, DeviceKind, Program, Result, Tensor};

const SIDE: usize = 2048;
/// The clocks fall only after a longer pause than this.
const SHORT_PAUSE: Duration = Duration::from_millis(300);
const AFTER_SHORT_PAUSE: Duration = Duration::from_millis(50);
const AFTER_LONG_PAUSE: Duration = Duration::from_millis(400);

pub struct Clocks {
    load: Program,
    last_raised: Option<Instant>,
}

impl Clocks {
    pub fn new(device: &Device) -> Result<Self> {
        let side = if device.capabilities().kind == DeviceKind::Cpu { 1 } else { SIDE };
        let [a, y] = [(); 2].map(|()| Tensor::zeros(device, DType::F32, &[side, side]));
        let (a, mut rec) = (a?, device.record());
        ops::matmul(&mut rec, &a, &a, &y?, &Matmul::default())?;
        Ok(Self { load: rec.finish()?, last_raised: None })
    }

    pub fn raise(&mut self) -> Result<()> {
        let is_recent = self.last_raised.is_some_and(|time| time.elapsed() < SHORT_PAUSE);
        let end = Instant::now() + if is_recent { AFTER_SHORT_PAUSE } else { AFTER_LONG_PAUSE };
        while Instant::now() < end {
            self.load.submit()?.wait()?;
        }
        self.last_raised = Some(end);
        Ok(())
    }
}
