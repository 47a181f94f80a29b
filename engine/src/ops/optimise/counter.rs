use vkseq_shaders::optimise::advance;

use crate::kernel::operation;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Adds `by` to a one-element u32 tensor, modulo `period` if there is one. A replayed program uses
/// it to move through a text, or to draw new [`Random`](crate::ops::Random) numbers.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let position = Tensor::from_slice(&device, &[8u32], &[1])?;
/// device.run(|rec| ops::advance(rec, &position, 4, Some(10)))?;
/// assert_eq!(position.to_vec::<u32>()?, [2]);
/// # Ok::<(), Error>(())
/// ```
pub fn advance(rec: &mut Recorder, counter: &Tensor, by: u32, period: Option<u32>) -> Result<()> {
    operation(rec, "advance", |op| {
        op.output("counter", counter)?.of_type(&[DType::U32])?.single()?;
        if period.is_some_and(|period| period == 0 || period > 1 << 31) {
            return Err(op.refuse("period", format!("is {period:?}; expected 1 to 2^31")));
        }
        let (by, period) =
            (period.map_or(by, |period| by % period) as usize, period.unwrap_or(0) as usize);
        op.launch(
            advance::Kernel { counter, count: 1, norm: None, rate: None, by, period },
            Grid::groups(1),
        )
    })
}

/// Counts an optimiser's step for each of some parameters, unless it was skipped.
pub(crate) fn count_step(
    rec: &mut Recorder,
    counter: &Tensor,
    norm: &Tensor,
    rate: &Tensor,
) -> Result<()> {
    let (count, norm, rate) = (counter.len(), Some(norm), Some(rate));
    operation(rec, "advance", |op| {
        op.launch(
            advance::Kernel { counter, count, norm, rate, by: 1, period: 0 },
            Grid::groups(count),
        )
    })
}
