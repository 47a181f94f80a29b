//! One training step: embedding, LSTM, linear layer, cross-entropy, backward, clipping and SGD.

use anyhow::Result;
use ndarray::{Array1, Array2, ArrayD, Axis, arr0};
use vkseq::nn::{
    Embedding, Initialiser, Linear, Optimiser, OptimiserOptions, Parameter, Rnn, RnnSize, Rule,
};
use vkseq::ops::{self, Cell, Precision, Recurrent};
use vkseq::{DType, Graph, Tensor};

use super::batch::Batch;
use crate::data::{Data, Expected, poisoned};
use crate::measure::Work;
use crate::name::Name;
use crate::reference::Stack;

const RATE: f64 = 1.0;
const MAX_NORM: f64 = 0.25;

struct HostModel {
    table: Array2<f64>,
    stack: Stack,
    weight: Array2<f64>,
    bias: Array1<f64>,
}

/// The model's parameters, or their gradients, in the order of the optimiser's.
type Arrays = Vec<ArrayD<f64>>;

impl HostModel {
    fn into_arrays(self) -> Arrays {
        let layers =
            self.stack.layers.iter().flat_map(|layer| layer.arrays().map(|array| array.to_owned()));
        [self.table.into_dyn()]
            .into_iter()
            .chain(layers)
            .chain([self.weight.into_dyn(), self.bias.into_dyn()])
            .collect()
    }

    /// The mean loss over the whole batch, and its gradients.
    fn differentiate(&self, batch: &Batch, ids: &[usize], targets: &[usize]) -> (f64, Self) {
        let counts = batch.counts(ids.len() / batch.distinct);
        let shares = &counts / counts.sum();
        let traces = self.stack.forward(&self.table.select(Axis(0), ids), batch.distinct);
        let y = traces[traces.len() - 1].y();
        let (mut d_logits, mut loss) = ((y.dot(&self.weight.t()) + &self.bias).exp(), 0.0);
        for ((mut row, &target), &share) in
            d_logits.rows_mut().into_iter().zip(targets).zip(&shares)
        {
            row /= row.sum();
            loss -= share * row[target].ln();
            row[target] -= 1.0;
            row *= share;
        }
        let (d_x, layers) = self.stack.backward(&traces, d_logits.dot(&self.weight));
        let mut table = Array2::zeros(self.table.dim());
        for (&id, row) in ids.iter().zip(d_x.rows()) {
            table.row_mut(id).scaled_add(1.0, &row);
        }
        let stack = Stack { cell: Cell::Lstm, layers };
        (
            loss,
            Self { table, stack, weight: d_logits.t().dot(&y), bias: d_logits.sum_axis(Axis(0)) },
        )
    }
}

pub fn step(data: &mut Data, name: &Name) -> Result<Work> {
    let [rows, hidden, steps, vocabulary] =
        [name.size("b")?, name.size("h")?, name.size("t")?, name.size("v")?];
    let (layers, is_f16) = (name.optional("l").unwrap_or(1).max(1), data.dtype == DType::F16);
    let host = HostModel {
        table: data.uniform([vocabulary, hidden], 1.0),
        stack: Stack::random(data, Cell::Lstm, hidden, hidden, layers),
        weight: data.uniform([vocabulary, hidden], 0.1),
        bias: data.uniform(vocabulary, 0.1),
    };
    let batch = Batch::new(data, rows);
    let [host_ids, host_targets] = [(); 2].map(|()| data.ids(steps * batch.distinct, vocabulary));
    let (host_loss, gradients) = host.differentiate(&batch, &host_ids, &host_targets);

    let device = data.device.clone();
    let precision = if is_f16 { Precision::F16 } else { Precision::OfInputs };
    let table = Parameter::new(Tensor::empty(&device, DType::F32, &[vocabulary, hidden])?);
    let (embedding, initialiser) = (Embedding::new(table), &mut Initialiser::new(&device, 0));
    let rnn = Rnn::random(
        initialiser,
        RnnSize::new(hidden, hidden).layers(layers),
        Recurrent::new(Cell::Lstm).precision(precision),
    )?;
    let decoder = Linear::random(initialiser, hidden, vocabulary)?.precision(precision);
    let parameters =
        [embedding.parameters("embedding"), rnn.parameters("rnn"), decoder.parameters("decoder")]
            .concat();
    let options = OptimiserOptions::new(Rule::Sgd, RATE as f32)
        .max_norm(MAX_NORM as f32)
        .loss_scaling(is_f16);
    let optimiser = Optimiser::new(&device, &parameters, &options)?;

    let loss = poisoned(&device, DType::F32, &[])?;
    let mut expected = vec![Expected::new("loss", &loss, arr0(host_loss).view(), data.tolerance())];
    let gradients = gradients.into_arrays();
    let norm = gradients.iter().map(|gradient| gradient.pow2().sum()).sum::<f64>().sqrt();
    let loss_scale = match optimiser.d_loss() {
        ops::Scalar::Tensor(scale) => scale.to_vec::<f32>()?[0].into(),
        _ => 1.0,
    };
    for (((name, parameter), first), gradient) in
        parameters.iter().zip(host.into_arrays()).zip(gradients)
    {
        parameter.value().write(&Vec::from_iter(first.iter().map(|&value| value as f32)))?;
        let updated = first - &gradient * RATE * (MAX_NORM / (norm + 1e-6)).min(1.0);
        expected.push(Expected::new(name, parameter.value(), updated.view(), data.tolerance()));
        let (name, scaled) = (format!("the gradient of {name}"), gradient * loss_scale);
        expected.push(Expected::new(
            &name,
            &parameter.gradient()?,
            scaled.view(),
            data.gradient_tolerance(),
        ));
    }

    // The step is checked on a few distinct rows, and timed on ids that are all random.
    let dealt =
        |ids: &[usize]| Vec::from_iter(batch.places(steps).into_iter().map(|place| ids[place]));
    let tokens = data
        .upload_ids(&[dealt(&host_ids), dealt(&host_targets)].concat())?
        .reshape(&[2, steps, rows])?;
    let random_tokens =
        Vec::from_iter(data.ids(tokens.len(), vocabulary).into_iter().map(|id| id as i64));
    let (ids, targets) = (tokens.select(0, 0)?, tokens.select(0, 1)?);
    let step = Graph::build(&device, |g| {
        let logits = decoder.apply(rnn.apply(embedding.apply(g.input(&ids))));
        let mean_loss = logits.cross_entropy(&targets);
        optimiser.minimise(mean_loss);
        g.output(mean_loss, &loss);
    })?;
    let work = Work::new(&device, expected, move |rec| step.record(rec));
    let first_run = move |program: &vkseq::Program| {
        program.submit()?.wait()?;
        Ok(tokens.write(&random_tokens)?)
    };
    Ok(Work { first_run: Some(Box::new(first_run)), ..work })
}
