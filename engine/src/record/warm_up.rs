//! Makes, while loading, all that frames would otherwise make.

use super::Recorder;
use super::scratch::with_room_to_align;
use super::workspace::{Demand, Workspace};
use crate::vulkan::{Buffer, Memory};
use crate::{Device, Result};

/// How to [`Device::warm_up`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WarmUpOptions {
    /// How many such recordings will be encoded and not yet retired at one time; 1 by default. A
    /// download counts until it is dropped. With 0, only pipelines are made.
    pub in_flight: usize,
    /// The application will supply the scratch, so none is reserved.
    pub supplied_scratch: bool,
}

impl Default for WarmUpOptions {
    fn default() -> Self {
        Self { in_flight: 1, supplied_scratch: false }
    }
}

setters!(WarmUpOptions { in_flight: usize, supplied_scratch: bool });

impl Recorder {
    /// Compiles the pipelines that the operations so far need, so that recording the same
    /// operations again, on tensors of the same shapes, strides and alignment, compiles nothing.
    /// For sizes that change, see [`Device::warm_up`].
    pub fn warm_up(&self) -> Result<()> {
        let gpu = self.device.gpu();
        self.warm_up_log()?;
        self.dispatches.iter().try_for_each(|dispatch| {
            gpu.pipeline(dispatch.module, &dispatch.constants, dispatch.linked).map(drop)
        })
    }
}

impl Device {
    /// Rehearses a frame at each of `sizes`, and runs nothing. Afterwards, recording and
    /// [encoding](Recorder::encode) it at any of them searches no plan, compiles nothing and makes no
    /// Vulkan object, until [`trim`](Self::trim). Gives the most [`Recorder::scratch_bytes`].
    ///
    /// ```
    /// # use vkseq::{*, ops::*};
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let x = Tensor::empty(&device, DType::F32, &[64, 16])?;
    /// let frame = |rec: &mut Recorder, batch: usize| {
    ///     let rows = x.slice(0, ..batch)?;
    ///     softmax(rec, &rows, &rows, &Softmax::default())
    /// };
    /// device.warm_up(1..=64, frame, &WarmUpOptions::default().in_flight(3))?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn warm_up<S>(
        &self,
        sizes: impl IntoIterator<Item = S>,
        mut frame: impl FnMut(&mut Recorder, S) -> Result<()>,
        options: &WarmUpOptions,
    ) -> Result<usize> {
        let (mut most, mut staging) = (Demand::default(), Vec::new());
        for size in sizes {
            let mut rec = self.record();
            frame(&mut rec, size)?;
            rec.set_marks()?;
            rec.warm_up_log()?;
            let Demand { scratch_bytes, report_bytes, sets } = rec.arrange()?.demand;
            most.scratch_bytes = most.scratch_bytes.max(scratch_bytes);
            most.report_bytes = most.report_bytes.max(report_bytes);
            most.sets.cover(&sets);

            staging.resize(staging.len().max(rec.staging.len()), 0);
            staging
                .iter_mut()
                .zip(&rec.staging)
                .for_each(|(most, buffer)| *most = buffer.bytes.max(*most));
        }
        let scratch_bytes = with_room_to_align(most.scratch_bytes);
        if options.supplied_scratch {
            most.scratch_bytes = 0;
        }
        for _ in 0..options.in_flight {
            let mut workspace = Workspace::new(self.gpu());
            workspace.grow_to(self.gpu(), &most)?;
            self.0.spares.give(workspace);
            for (transfer, &bytes) in staging.iter().enumerate() {
                self.0.spares.add_staging(
                    transfer,
                    &Buffer::new(self.gpu(), "staging", bytes, Memory::Mapped)?,
                );
            }
        }
        Ok(scratch_bytes)
    }
}
