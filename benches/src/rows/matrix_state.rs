use anyhow::Result;
use ndarray::{Array2, Array4, ArrayView1, Axis, s};
use vkseq::ops::{self, Gradient, MatrixGradients, MatrixRecurrence};
use vkseq::{DType, Tensor};

use crate::data::{Data, Expected, poisoned};
use crate::measure::Work;
use crate::name::Name;

/// Each is `[batch, steps, heads, its width]`.
struct Inputs {
    q: Array4<f64>,
    k: Array4<f64>,
    v: Array4<f64>,
    decay: Array4<f64>,
    beta: Option<Array4<f64>>,
    a_and_b: Option<[Array4<f64>; 2]>,
}

fn outer(down: ArrayView1<'_, f64>, across: ArrayView1<'_, f64>) -> Array2<f64> {
    down.insert_axis(Axis(1)).dot(&across.insert_axis(Axis(0)))
}

/// Only the last head of the last row is checked.
fn at(all: &Array4<f64>, step: usize) -> ArrayView1<'_, f64> {
    all.slice(s![-1, step, -1, ..])
}

impl Inputs {
    /// The rows of `y`, and those of the gradient of `q`, which depends on every state.
    fn expected(&self, mut state: Array2<f64>, d_y: &Array4<f64>) -> [Array2<f64>; 2] {
        let steps = self.v.dim().1;
        let [mut y, mut d_q] =
            [state.ncols(), state.nrows()].map(|width| Array2::zeros([steps, width]));
        for step in 0..steps {
            let recalled = self
                .a_and_b
                .as_ref()
                .map(|[a, b]| outer(at(b, step), at(a, step).dot(&state).view()));
            state *= &at(&self.decay, step).exp().insert_axis(Axis(1));
            let (k, v) = (at(&self.k, step), at(&self.v, step));
            let written = self
                .beta
                .as_ref()
                .map_or(v.to_owned(), |beta| (&v - k.dot(&state)) * at(beta, step)[0]);
            state += &outer(k, written.view());
            recalled.inspect(|recalled| state += recalled);
            y.row_mut(step).assign(&at(&self.q, step).dot(&state));
            d_q.row_mut(step).assign(&state.dot(&at(d_y, step)));
        }
        [y, d_q]
    }
}

/// `n` heads with values of width `d`, and keys of `k` or as wide.
pub fn sequence(data: &mut Data, name: &Name) -> Result<Work> {
    let (batch, steps, heads, value) =
        (name.size("b")?, name.size("t")?, name.size("n")?, name.size("d")?);
    let key = name.optional("k").unwrap_or(value);
    let (device, bound) = (&data.device.clone(), 1.0 / (key as f64).sqrt());
    let mut random = |width, bound| data.uniform([batch, steps, heads, width], bound);
    let decay_width = if name.has("delta") || name.has("ssd") { 1 } else { key };
    let inputs = Inputs {
        q: random(key, bound),
        k: random(key, bound),
        v: random(value, 1.0),
        decay: -random(decay_width, 0.2).abs(),
        beta: (name.has("delta") || name.has("kda")).then(|| random(1, 1.0).abs()),
        a_and_b: name.has("rwkv7").then(|| [(); 2].map(|()| random(key, bound / 2.0))),
    };
    let d_y = random(value, 1.0);
    let first = data.uniform([batch, heads, key, value], 1.0);
    let [want_y, want_d_q] = inputs.expected(first.slice(s![-1, -1, .., ..]).to_owned(), &d_y);

    let first = Vec::from_iter(first.iter().map(|&element| element as f32));
    let first = Tensor::from_slice(device, &first, &[batch, heads, key, value])?;
    let [last, d_first] = [(); 2].map(|()| poisoned(device, DType::F32, first.shape()));
    let (last, d_first, y) = (last?, d_first?, data.output(d_y.shape())?);
    let [a, b] = [0, 1].map(|place| inputs.a_and_b.as_ref().map(|both| &both[place]));
    let given = [
        Some(&inputs.q),
        Some(&inputs.k),
        Some(&inputs.v),
        Some(&inputs.decay),
        inputs.beta.as_ref(),
        a,
        b,
    ];
    let mut tensors = [const { None }; 7];
    let mut gradients = [const { None }; 7];
    for (place, input) in given.into_iter().enumerate() {
        let Some(input) = input else { continue };
        let is_for_each_head = place == 4 || (place == 3 && decay_width == 1);
        let shape = &input.shape()[..if is_for_each_head { 3 } else { 4 }];
        tensors[place] = Some(data.upload(input)?.reshape(shape)?);
        gradients[place] = name.has("train").then(|| data.output(shape)).transpose()?;
    }
    let checked = |all: &Tensor| all.select(2, heads - 1)?.select(0, batch - 1);
    let mut expected = vec![Expected::new("y", &checked(&y)?, want_y.view(), data.tolerance())];
    if let Some(d_q) = &gradients[0] {
        expected.push(Expected::new(
            "d_q",
            &checked(d_q)?,
            want_d_q.view(),
            data.gradient_tolerance(),
        ));
    }
    let d_y = data.upload(&d_y)?;
    Ok(Work::new(device, expected, move |rec| {
        let [q, k, v, decay, beta, a, b] = tensors.each_ref().map(Option::as_ref);
        let qkv @ [q, k, v] = [q, k, v].map(|input| input.expect("every row has these"));
        let options = MatrixRecurrence::default().decay(decay).beta(beta).a(a).b(b).first(&first);
        ops::matrix_recurrence(rec, q, k, v, &y, &options.last(&last))?;
        if gradients[0].is_none() {
            return Ok(());
        }
        let [q, k, v, decay, beta, a, b] = gradients
            .each_ref()
            .map(|gradient| gradient.as_ref().map_or(Gradient::Skip, Gradient::Set));
        let wanted = MatrixGradients::default().q(q).k(k).v(v).decay(decay).beta(beta).a(a).b(b);
        ops::matrix_recurrence_backward(
            rec,
            qkv,
            &d_y,
            None,
            &wanted.first(Gradient::Set(&d_first)),
            &options,
        )
    }))
}
