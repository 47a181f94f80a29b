//! A small LSTM on the device and in f64, as the work that the application asks for.

use vkseq::DType::F32;
use vkseq::ops::{self, Cell, CellWeights, Recurrent};
use vkseq::{Device, Recorder, Result, Tensor};

const STEPS: usize = 2;
const BATCH: usize = 2;
const WIDTH: usize = 5;

/// Of both the input and the output, so that one can feed the other.
pub const SHAPE: [usize; 3] = [STEPS, BATCH, WIDTH];
pub const LEN: usize = STEPS * BATCH * WIDTH;

pub struct Model([CellWeights; 1]);

impl Model {
    /// Records the upload of its weights, which needs no queue.
    pub fn new(rec: &mut Recorder) -> Result<Self> {
        let device: Device = rec.device().clone();
        let mut weight = |seed| {
            let tensor = Tensor::empty(&device, F32, &[4 * WIDTH, WIDTH])?;
            ops::upload(rec, &wave(seed, tensor.len()), &tensor).map(|()| tensor)
        };
        Ok(Self([CellWeights::new(weight(1)?, weight(2)?)]))
    }

    pub fn forward(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        ops::Recurrence::new(&self.0, Recurrent::new(Cell::Lstm)).input(x).output(y).record(rec)
    }
}

/// Values between -1 and 1 that differ from place to place and from seed to seed.
pub fn wave(seed: usize, count: usize) -> Vec<f32> {
    (0..count).map(|at| ((at * at + 31 * seed * (at + 1)) as f32).sin()).collect()
}

pub fn reference(x: &[f32]) -> Vec<f64> {
    let [weight_ih, weight_hh] = [1, 2].map(|seed| wave(seed, 4 * WIDTH * WIDTH));
    let sigmoid = |value: f64| 1.0 / (1.0 + (-value).exp());
    let (mut y, mut cells) = (vec![0.0; LEN], [0.0; BATCH * WIDTH]);
    for at in 0..LEN {
        let (row, unit) = (at - at % WIDTH, at % WIDTH);
        let [input, forget, candidate, output] = [0, 1, 2, 3].map(|gate| {
            let term = |k: usize| {
                let weight = (gate * WIDTH + unit) * WIDTH + k;
                let before = row.checked_sub(BATCH * WIDTH).map_or(0.0, |earlier| y[earlier + k]);
                f64::from(weight_ih[weight]) * f64::from(x[row + k])
                    + f64::from(weight_hh[weight]) * before
            };
            (0..WIDTH).map(term).sum::<f64>()
        });
        let cell = &mut cells[at % (BATCH * WIDTH)];
        *cell = sigmoid(forget) * *cell + sigmoid(input) * candidate.tanh();
        y[at] = sigmoid(output) * cell.tanh();
    }
    y
}

/// Panics unless `y` is what the model makes of `x`.
#[track_caller]
pub fn assert_output(x: &[f32], y: &[f32]) {
    let want = reference(x);
    let close = y.iter().zip(&want).all(|(&got, want)| (f64::from(got) - want).abs() < 1e-5);
    assert!(close && y.len() == LEN, "got {y:?}\nexpected {want:?}");
}
