//! What a test works with: a device, seeded random choices and guarded tensors.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range, RangeInclusive};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use vkseq::{DType, Device, Program, ProgramOptions, Recorder, Result, Tensor, ops};

use crate::guarded::{Guarded, Placement};
use crate::{Array, bytes_of};

/// A tensor, with the values that it was given.
pub struct Known {
    /// On the device.
    pub tensor: Tensor,
    /// The same on the host.
    pub host: Array,
}

impl Known {
    /// A matrix as a transposed view.
    pub fn transposed(&self) -> Result<Self> {
        Ok(Self { tensor: self.tensor.transpose(0, 1)?, host: self.host.transposed(0, 1) })
    }
}

impl Deref for Known {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

/// Makes tensors with poison around them, and checks it when the case or the test ends.
///
/// They are dense and aligned, except in half of the [`cases`](Self::cases).
pub struct Rig {
    /// The test's own device.
    pub device: Device,
    rng: RefCell<Pcg64Mcg>,
    has_views: Cell<bool>,
    guarded: RefCell<Vec<Guarded>>,
}

impl Rig {
    pub(crate) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            rng: Pcg64Mcg::seed_from_u64(0).into(),
            has_views: false.into(),
            guarded: RefCell::default(),
        }
    }

    /// Runs `test`, then checks and lets go of the tensors that it made.
    pub(crate) fn guarding(&self, test: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let earlier = self.guarded.borrow().len();
        test(self)?;
        self.guarded.borrow_mut().drain(earlier..).try_for_each(Guarded::check)
    }

    /// Runs `test` on each item with a seed of its own, and on half of them with random views.
    pub fn cases<T: std::fmt::Debug>(
        &self,
        items: impl IntoIterator<Item = T>,
        mut test: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut items = items.into_iter().peekable();
        assert!(items.peek().is_some(), "there is no case to run");
        for (item, seed) in items.zip(1u64..) {
            println!("case {seed}: {item:?}");
            self.rng.replace(Pcg64Mcg::seed_from_u64(seed));
            // This sequence has no period, so it cannot fall in step with the sizes of a sweep.
            self.has_views.set((seed - 1).count_ones() % 2 == 1);
            self.guarding(|_| test(item))?;
        }
        self.has_views.set(false);
        Ok(())
    }

    /// Whether the driver runs on the host. Those compile slowly, so long sweeps are thinned there.
    pub fn is_on_cpu(&self) -> bool {
        crate::is_on_cpu()
    }

    /// A random number.
    pub fn number(&self, range: RangeInclusive<usize>) -> usize {
        self.rng.borrow_mut().random_range(range)
    }

    /// True half the time.
    pub fn coin(&self) -> bool {
        self.pick(&[false, true])
    }

    /// One of `choices`.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.number(0..=choices.len() - 1)].clone()
    }

    /// Mostly f32.
    pub fn float_type(&self) -> DType {
        self.pick(&[DType::F32, DType::F32, DType::F32, DType::F16])
    }

    /// Any type that ids may have.
    pub fn integer_type(&self) -> DType {
        self.pick(&[DType::U32, DType::I32, DType::I64])
    }

    /// Any type at all.
    pub fn any_type(&self) -> DType {
        self.pick(&[
            DType::F32,
            DType::F32,
            DType::F16,
            DType::U8,
            DType::U32,
            DType::I32,
            DType::I64,
        ])
    }

    /// An axis of a shape, counted from its start or from its end.
    pub fn either_way(&self, axis: usize, shape: &[usize]) -> isize {
        axis as isize - self.pick(&[0, shape.len() as isize])
    }

    /// A shape that broadcasts to this one.
    pub fn broadcasting(&self, shape: &[usize]) -> Vec<usize> {
        let own = &shape[self.pick(&[0, 0, self.number(0..=shape.len())])..];
        own.iter().map(|&extent| self.pick(&[1, extent, extent])).collect()
    }

    /// A shape with so many axes, each of a length in `extents`.
    pub fn shape(&self, rank: RangeInclusive<usize>, extents: RangeInclusive<usize>) -> Vec<usize> {
        (0..self.number(rank)).map(|_| self.number(extents.clone())).collect()
    }

    /// Uniform values, on the host only.
    pub fn uniform(&self, shape: &[usize], range: Range<f64>) -> Array {
        let mut rng = self.rng.borrow_mut();
        let mut draw = || range.start + (range.end - range.start) * rng.random::<f64>();
        Array::new(shape, (0..shape.iter().product()).map(|_: usize| draw()))
    }

    /// An [`input`](Self::input) of uniform values.
    pub fn random(&self, dtype: DType, shape: &[usize], range: Range<f64>) -> Known {
        self.input(dtype, &self.uniform(shape, range))
    }

    /// These values, rounded to the type. Nothing may change them.
    pub fn input(&self, dtype: DType, values: &Array) -> Known {
        self.known(dtype, values, false)
    }

    /// Like an [`input`](Self::input), for operations to write as well.
    pub fn variable(&self, dtype: DType, values: &Array) -> Known {
        self.known(dtype, values, true)
    }

    /// An input with exactly these bits.
    pub fn input_bytes(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Tensor {
        self.place(dtype, shape, Some(bytes), false)
    }

    /// A tensor that starts as poison, which is NaN in the float types.
    pub fn output(&self, dtype: DType, shape: &[usize]) -> Tensor {
        self.place(dtype, shape, None, true)
    }

    /// Records a program whose scratch starts as NaN.
    pub fn program(&self, record: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<Program> {
        let mut rec = self.device.record();
        record(&mut rec)?;
        let scratch = Tensor::empty(&self.device, DType::U32, &[rec.scratch_bytes().div_ceil(4)])?;
        self.device.run(|rec| ops::fill(rec, &scratch, u32::MAX))?;
        rec.finish_with(&ProgramOptions::default().scratch(scratch))
    }

    /// Runs a [`program`](Self::program) once. On a GPU it must need no rescue, which would hide a
    /// wrong resident result.
    pub fn run(&self, record: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
        let program = self.program(record)?;
        program.submit()?.wait()?;
        assert!(self.is_on_cpu() || program.rescues() == 0, "a resident recurrence was rescued");
        Ok(())
    }

    /// Panics unless a hundred runs leave the same bits in `outputs`.
    pub fn assert_repeatable(
        &self,
        outputs: &[&Tensor],
        record: impl FnOnce(&mut Recorder) -> Result<()>,
    ) -> Result<()> {
        let program = self.program(record)?;
        let run = || -> Result<Vec<_>> {
            program.submit()?.wait()?;
            outputs.iter().map(|output| bytes_of(output)).collect()
        };
        let first = run()?;
        for number in 2..=100 {
            assert!(run()? == first, "run {number} gave other bits than the first");
        }
        Ok(())
    }

    fn known(&self, dtype: DType, values: &Array, may_change: bool) -> Known {
        let host = values.rounded(dtype);
        Known { tensor: self.place(dtype, &host.shape, Some(&host.bytes(dtype)), may_change), host }
    }

    fn place(
        &self,
        dtype: DType,
        shape: &[usize],
        contents: Option<&[u8]>,
        may_change: bool,
    ) -> Tensor {
        let placement = match self.has_views.get().then(|| self.number(0..=3)) {
            None | Some(0) => Placement::dense(shape, 0),
            Some(1) => Placement::dense(shape, self.number(1..=7)),
            Some(_) => Placement::strided(shape, &mut *self.rng.borrow_mut()),
        };
        let mut all = self.guarded.borrow_mut();
        let guarded = Guarded::new(&self.device, dtype, placement, contents, may_change, all.len())
            .unwrap_or_else(|error| panic!("making {dtype} {shape:?}: {error}"));
        let view = guarded.view.clone();
        all.push(guarded);
        view
    }
}
