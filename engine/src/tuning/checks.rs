//! Runs an operation on each fast path, beside a reference on the host. All but the recurrence work on
//! small integers, whose sums are exact in any order.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use super::{Trial, run};
use crate::architecture::Scheduling;
use crate::ops::{
    self, Cell, CellWeights, Conv, Embedding, Gradient, Matmul, Precision, Recurrence, Recurrent,
    RecurrentPath, RecurrentPlan, RecurrentShape, Scan, Window,
};
use crate::{DType, Error, FastPath, Result, Tensor, f16};

/// What is wrong, if anything.
type Fault = Option<String>;
type Check = fn(&Trial<'_>) -> Result<Fault>;

/// Each after those that it is built on.
const CHECKS: [(FastPath, Check); 5] = [
    (FastPath::Subgroups, running_sums),
    (FastPath::FloatAtomics, embedding_gradient),
    (FastPath::F16, |trial| product_in_f16(trial, true)),
    (FastPath::CooperativeMatrix, |trial| product_in_f16(trial, false)),
    (FastPath::Resident, resident_recurrence),
];

/// The paths to turn off. Each is checked without those that are still to come.
pub(super) fn find_faults(trial: &Trial<'_>) -> Result<Vec<(FastPath, String)>> {
    let (mut left, mut faults) = (trial.capabilities.clone(), Vec::new());
    for (done, &(path, check)) in CHECKS.iter().enumerate() {
        let later = CHECKS[done + 1..].iter().map(|&(path, _)| path);
        let capabilities = later.fold(left.clone(), |left, path| left.without(path));
        let fault = match left.has(path).then(|| check(&Trial { capabilities, ..*trial })) {
            None => trial.capabilities.has(path).then(|| "a path that it needs is off".into()),
            // As when a driver cannot compile what it has offered.
            Some(Err(error @ Error::Vulkan { .. })) => Some(error.to_string()),
            Some(checked) => checked?,
        };
        if let Some(fault) = fault {
            left = left.without(path);
            faults.push((path, fault));
        }
    }
    Ok(faults)
}

/// From `-largest` to `largest`.
fn integers(seed: u64, count: usize, largest: i32) -> Vec<f32> {
    let mut random = Pcg32::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-largest..=largest) as f32).collect()
}

fn compare(what: &str, got: &[f32], expected: &[f32], tolerance: f32) -> Fault {
    let is_close = |a: f32, b: f32| a == b || (a - b).abs() <= tolerance;
    let at = got.iter().zip(expected).position(|(&a, &b)| !is_close(a, b))?;
    Some(format!("element {at} of {what} is {}; expected {}", got[at], expected[at]))
}

/// Of rows that are long enough for workgroups to wait for one another.
fn running_sums(trial: &Trial<'_>) -> Result<Fault> {
    let shape @ [rows, width] = [3, 100_000];
    let mut sums = integers(1, rows * width, 9);
    let x = Tensor::from_slice(trial.device, &sums, &shape)?;
    let y = Tensor::zeros(trial.device, DType::F32, &shape)?;
    run(&trial.program(|rec| ops::scan(rec, &x, &y, &Scan::sum(1)))?)?;
    (1..sums.len()).filter(|at| at % width > 0).for_each(|at| sums[at] += sums[at - 1]);
    Ok(compare("a running sum", &y.to_vec()?, &sums, 0.0))
}

fn embedding_gradient(trial: &Trial<'_>) -> Result<Fault> {
    let [count, rows, width] = [1000, 7, 64];
    let (ids, d_y) =
        (Vec::from_iter((0..count).map(|id| (id % rows) as u32)), integers(2, count * width, 9));
    let mut expected = vec![0.0; rows * width];
    d_y.iter().enumerate().for_each(|(at, value)| expected[at % (rows * width)] += value);
    let ids = Tensor::from_slice(trial.device, &ids, &[count])?;
    let d_y = Tensor::from_slice(trial.device, &d_y, &[count, width])?;
    let d_table = Tensor::zeros(trial.device, DType::F32, &[rows, width])?;
    let target = Gradient::Add(&d_table);
    run(&trial
        .program(|rec| ops::embedding_backward(rec, &ids, &d_y, target, &Embedding::default()))?)?;
    Ok(compare("an embedding's gradient", &d_table.to_vec()?, &expected, 0.0))
}

/// Most of its results must be rounded, and some overflow. A convolution's kernel does that in f16
/// arithmetic, and a product's uses the matrices.
fn product_in_f16(trial: &Trial<'_>, as_convolution: bool) -> Result<Fault> {
    const SIDE: usize = 128;
    let [a, b] = [3, 4].map(|seed| integers(seed, SIDE * SIDE, 100));
    let expected = Vec::from_iter((0..SIDE * SIDE).map(|at| {
        let products = (0..SIDE).map(|k| a[at / SIDE * SIDE + k] * b[k * SIDE + at % SIDE]);
        f16::from_f32(products.sum()).to_f32()
    }));
    let [a, b] = [a, b].map(|values| {
        let halves = Vec::from_iter(values.into_iter().map(f16::from_f32));
        Tensor::from_slice(trial.device, &halves, &[SIDE, SIDE])
    });
    let (a, b, y) = (a?, b?, Tensor::zeros(trial.device, DType::F16, &[SIDE, SIDE])?);
    run(&trial.program(|rec| {
        if !as_convolution {
            return ops::matmul(rec, &a, &b, &y, &Matmul::default());
        }
        let (x, weight) = (b.reshape(&[1, SIDE, SIDE])?, a.reshape(&[SIDE, SIDE, 1])?);
        ops::conv(rec, &x, &weight, &y.reshape(x.shape())?, &Conv::new(Window::default()))
    })?)?;
    let got = Vec::from_iter(y.to_vec::<f16>()?.into_iter().map(f16::to_f32));
    Ok(compare("a product in f16", &got, &expected, 0.0))
}

/// With about as many groups as plans think that the device holds.
fn resident_recurrence(trial: &Trial<'_>) -> Result<Fault> {
    const STEPS: usize = 6;
    let (device, cores) = (&trial.capabilities, trial.capabilities.cores_or_guess());
    let options = Recurrent::new(Cell::Tanh).path(RecurrentPath::Resident);
    let batch = (cores / 2).clamp(2, 64);
    let resides = |&hidden: &usize| {
        let plan =
            RecurrentPlan::new(device, &RecurrentShape::new(STEPS, batch, 1, hidden), &options);
        plan.is_ok_and(|plan| plan.forward.path == RecurrentPath::Resident)
    };
    let sizes = [512, 256, 128, 64, 32].into_iter().filter(|&hidden| hidden <= 32 * cores);
    let Some(hidden) = sizes.into_iter().find(resides) else {
        return Ok(Some("even a small layer does not fit it".into()));
    };

    // They are exact in f16 too.
    let fractions = |seed, count, scale: f32| {
        Vec::from_iter(integers(seed, count, 8).into_iter().map(|value| value / scale))
    };
    let (x, weight_ih) = (fractions(5, STEPS * batch, 8.0), fractions(6, hidden, 8.0));
    let weight_hh = fractions(7, hidden * hidden, 128.0);
    let mut states = vec![0.0; batch * hidden];
    for (row, input) in x.iter().enumerate() {
        let before = states[row * hidden..][..hidden].to_vec();
        states.extend(weight_hh.chunks(hidden).zip(&weight_ih).map(|(weights, weight)| {
            let products = weights.iter().zip(&before).map(|(&a, &b)| f64::from(a) * f64::from(b));
            (products.sum::<f64>() + f64::from(input * weight)).tanh() as f32
        }));
    }

    let upload = |values: &[f32], shape: &[usize]| Tensor::from_slice(trial.device, values, shape);
    let weights = [CellWeights::new(
        upload(&weight_ih, &[hidden, 1])?,
        upload(&weight_hh, &[hidden, hidden])?,
    )];
    let x = upload(&x, &[STEPS, batch, 1])?;
    let on_matrices = device.cooperative_matrix.map(|_| (Precision::F16, 5e-3));
    for (precision, tolerance) in [(Precision::OfInputs, 1e-4)].into_iter().chain(on_matrices) {
        let y = Tensor::zeros(trial.device, DType::F32, &[STEPS, batch, hidden])?;
        let call = Recurrence::new(&weights[..], options.precision(precision)).input(&x).output(&y);
        let program = trial.program(|rec| call.record(rec))?;
        run(&program)?;
        if program.rescues() > 0 && device.architecture.scheduling != Scheduling::InTurn {
            return Ok(Some("its workgroups did not run together".into()));
        }
        let fault = compare("a recurrence", &y.to_vec()?, &states[batch * hidden..], tolerance);
        if fault.is_some() {
            return Ok(fault);
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, DeviceOptions};

    /// As a driver would that runs another subgroup size than it has said.
    #[test]
    fn a_wrong_path_is_turned_off_with_those_that_need_it() {
        let device = Device::new(&DeviceOptions::default()).unwrap();
        let mut capabilities = device.capabilities();
        let Some(lanes) = &mut capabilities.subgroup_size else { return };
        *lanes /= 2;
        let faults = find_faults(&Trial { device: &device, capabilities }).unwrap();
        let of = |path| faults.iter().find(|fault| fault.0 == path).map(|fault| &fault.1[..]);
        assert!(of(FastPath::Subgroups).unwrap().contains("of a running sum is"), "{faults:?}");
        assert_eq!(of(FastPath::Resident), Some("a path that it needs is off"));
        assert_eq!([of(FastPath::FloatAtomics), of(FastPath::F16)], [None; 2]);
    }
}
