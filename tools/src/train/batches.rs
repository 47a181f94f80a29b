//! A text on the device, from which a replayed program takes one batch after another.
//!
//! The text is cut into equal stretches, one for each column, and batch `i` has the `i`th run of
//! steps of every stretch. So each column goes on where it stopped, and its state carries over.

use std::ops::Range;

use vkseq::ops::{self, CrossEntropy};
use vkseq::{DType, Device, Recorder, Result, Tensor};

/// The most tokens on the device at a time, so that a text of any length fits.
const STAGED_TOKENS: usize = 4 << 20;

pub struct Batches<'a> {
    tokens: &'a [u32],
    pub steps: usize,
    pub columns: usize,
    /// `[batches, 2, steps, columns]`: the inputs, then the targets.
    store: Tensor,
    /// The batches in `store`.
    staged: Range<usize>,
    /// The place in `store` of the batch that is read next.
    position: Tensor,
    /// The batch that `position` will stand for when all submitted work is done.
    next: Option<usize>,
    current: Tensor,
}

impl<'a> Batches<'a> {
    /// Each column must get at least two tokens.
    pub fn new(device: &Device, tokens: &'a [u32], steps: usize, columns: usize) -> Result<Self> {
        Self::staging(STAGED_TOKENS, device, tokens, steps, columns)
    }

    fn staging(
        staged_tokens: usize,
        device: &Device,
        tokens: &'a [u32],
        steps: usize,
        columns: usize,
    ) -> Result<Self> {
        let capacity = tokens.len().min(staged_tokens).div_ceil(steps * columns);
        Ok(Self {
            tokens,
            steps,
            columns,
            store: Tensor::empty(device, DType::I32, &[capacity, 2, steps, columns])?.named("text"),
            staged: 0..0,
            position: Tensor::empty(device, DType::U32, &[1])?.named("position"),
            next: None,
            current: Tensor::empty(device, DType::I32, &[1, 2, steps, columns])?.named("batch"),
        })
    }

    /// The batches of one pass. The last may be padded, with targets that are ignored.
    pub fn len(&self) -> usize {
        self.rows().div_ceil(self.steps)
    }

    /// How many targets these batches have, padding aside.
    pub fn targets(&self, batches: Range<usize>) -> usize {
        (self.rows().min(batches.end * self.steps) - batches.start * self.steps) * self.columns
    }

    /// Records taking the next batch.
    pub fn read(&self, rec: &mut Recorder) -> Result<()> {
        ops::read_slice(rec, &self.store, &self.position, &self.current, 0)?;
        ops::advance(rec, &self.position, 1, None)
    }

    /// The inputs and the targets of the batch that was read last, of `[steps, columns]`.
    pub fn current(&self) -> Result<[Tensor; 2]> {
        let both = self.current.select(0, 0)?;
        Ok([both.select(0, 0)?, both.select(0, 1)?])
    }

    /// Lines up the first of the `wanted` batches, and says which. The caller then reads just those.
    pub fn line_up(&mut self, wanted: Range<usize>) -> Result<Range<usize>> {
        if !self.staged.contains(&wanted.start) {
            self.stage(wanted.start..self.len().min(wanted.start + self.store.shape()[0]))?;
        }
        if self.next != Some(wanted.start) {
            self.position.write(&[(wanted.start - self.staged.start) as u32])?;
        }
        let end = wanted.end.min(self.staged.end);
        self.next = Some(end);
        Ok(wanted.start..end)
    }

    /// The predictions in each column.
    fn rows(&self) -> usize {
        self.tokens.len() / self.columns - 1
    }

    fn stage(&mut self, batches: Range<usize>) -> Result<()> {
        let (rows, ignored) = (self.rows(), CrossEntropy::default().ignore_id as i32);
        let mut ids = Vec::with_capacity(batches.len() * self.current.len());
        for batch in batches.clone() {
            for (ahead, padding) in [(0, 0), (1, ignored)] {
                for row in batch * self.steps..(batch + 1) * self.steps {
                    let id = |column| self.tokens[column * (rows + 1) + row + ahead] as i32;
                    ids.extend(
                        (0..self.columns).map(|at| if row < rows { id(at) } else { padding }),
                    );
                }
            }
        }
        self.store.slice(0, ..batches.len())?.write(&ids)?;
        (self.staged, self.next) = (batches, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_go_on_where_they_stopped_however_little_is_staged() -> Result<()> {
        let device = Device::new(&vkseq::DeviceOptions::default().validate(true))?;
        let tokens = Vec::from_iter(0..13);
        let expected =
            [[0, 6, 1, 7, 1, 7, 2, 8], [2, 8, 3, 9, 3, 9, 4, 10], [4, 10, 0, 0, 5, 11, -100, -100]];
        for staged_tokens in [4, 8, 100] {
            let mut batches = Batches::staging(staged_tokens, &device, &tokens, 2, 2)?;
            assert_eq!((batches.len(), batches.targets(0..3), batches.targets(2..3)), (3, 10, 2));
            // A resumed pass, then a whole one.
            for mut next in [1, 0] {
                while next < 3 {
                    for batch in batches.line_up(next..3)? {
                        device.run(|rec| batches.read(rec))?;
                        assert_eq!(batches.current.to_vec::<i32>()?, expected[batch]);
                        next = batch + 1;
                    }
                }
            }
        }
        Ok(())
    }
}
