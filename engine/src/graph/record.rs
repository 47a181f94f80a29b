//! The last stage: a plan's steps as calls of vkseq's operations.

use crate::ops::{self, CellWeights, Indexing, Precision, Recurrence, Recurrent, State};
use crate::{DType, Recorder, Result, Tensor};

use super::ir::Primitive;
use crate::graph::GraphOptions;
use crate::graph::plan::{Action, Buffer, Plan, Role, Step, View};

impl Plan {
    /// The steps that these buffers depend on, and for each buffer whether those read it.
    pub fn needed(&self, is_wanted: impl Fn(&Role) -> bool) -> (Vec<&Step>, Vec<bool>) {
        let mut is_needed =
            Vec::from_iter(self.buffers.iter().map(|buffer| is_wanted(&buffer.role)));
        let mut steps = Vec::from_iter(self.steps.iter().rev().filter(|step| {
            let runs = step.writes.iter().any(|&buffer| is_needed[buffer]);
            step.reads.iter().for_each(|&buffer| is_needed[buffer] |= runs);
            runs
        }));
        steps.reverse();
        (steps, is_needed)
    }

    /// `tensors` has a dense one for each buffer that is not to be scratch.
    pub fn record(
        &self,
        rec: &mut Recorder,
        step: &Step,
        tensors: &mut [Option<Tensor>],
        settings: &GraphOptions,
    ) -> Result<()> {
        let mut tensor_of = |View { buffer, layout }: &View| {
            let Buffer { dtype, shape, .. } = &self.buffers[*buffer];
            let whole = match &mut tensors[*buffer] {
                Some(whole) => whole,
                absent => absent.insert(rec.scratch(*dtype, shape)?),
            };
            whole.view(&layout.shape, &layout.strides, layout.offset)
        };
        let [inputs, outputs] = [&step.inputs, &step.outputs].map(|views| {
            views
                .iter()
                .map(|view| view.as_ref().map(&mut tensor_of).transpose())
                .collect::<Result<Vec<_>>>()
        });
        let (inputs, outputs) = (inputs?, outputs?);
        let run = |rec: &mut Recorder| match (&step.action, &inputs[..], &outputs[..]) {
            (Action::Primitive(Primitive::Recurrence(options)), ..) => recurrence(
                rec,
                &inputs,
                &outputs,
                options.precision(settings.precision).path(settings.path),
            ),
            (Action::Primitive(own), [Some(x), more @ ..], [Some(y)]) => primitive(
                rec,
                own,
                x,
                [0, 1].map(|at| more.get(at)?.as_ref()),
                y,
                settings.precision,
            ),
            (Action::Formula(formula), _, [Some(y)]) => {
                ops::evaluate(rec, formula, &Vec::from_iter(inputs.iter().flatten()), y)
            }
            (Action::Copy | Action::Start, [Some(x)], [Some(y)]) => ops::copy(rec, x, y),
            _ => Ok(()),
        };
        match (&step.action, &step.label) {
            (Action::Nothing, _) => Ok(()),
            (_, Some(label)) => rec.label(&label.name, run),
            (_, None) => run(rec),
        }
    }
}

fn primitive(
    rec: &mut Recorder,
    primitive: &Primitive,
    x: &Tensor,
    [second, third]: [Option<&Tensor>; 2],
    y: &Tensor,
    precision: Precision,
) -> Result<()> {
    let indexing = |kind| Indexing::new(kind).from_end(true);
    match (primitive, second, third) {
        (Primitive::Linear(activation), Some(weight), bias) => ops::linear(
            rec,
            x,
            weight,
            y,
            &ops::Linear::default().bias(bias).activation(*activation).precision(precision),
        ),
        (Primitive::Conv(options), Some(weight), bias) => {
            ops::conv(rec, x, weight, y, &options.bias(bias).precision(precision))
        }
        (&Primitive::Norm { axes, eps, centres, activation }, weight, bias) => {
            let options = ops::LayerNorm::default()
                .axis(-(axes as isize))
                .eps(eps)
                .weight(weight)
                .bias(bias)
                .activation(activation);
            if centres {
                ops::layer_norm(rec, x, y, &options)
            } else {
                ops::rms_norm(rec, x, y, &options)
            }
        }
        (Primitive::Matmul, Some(b), _) => {
            ops::matmul(rec, x, b, y, &ops::Matmul::default().precision(precision))
        }
        (Primitive::Pad(kind, sizes), ..) => ops::pad(rec, x, y, &ops::Pad::new(*kind, sizes)),
        (Primitive::Pool(options), ..) => ops::pool(rec, x, y, options),
        (Primitive::Reduce(kind, axes), ..) => {
            ops::reduce(rec, x, y, &ops::Reduce::new(*kind, axes))
        }
        (Primitive::Softmax(options), ..) => ops::softmax(rec, x, y, options),
        (Primitive::Scan(options), ..) => ops::scan(rec, x, y, options),
        (Primitive::Dft(options), ..) => ops::dft(rec, x, y, options),
        (Primitive::Rank(options), ..) if y.shape()[options.axis as usize] == 1 => {
            ops::arg_extreme(rec, x, &y.select(options.axis, 0)?, options)
        }
        (Primitive::Rank(options), ..) => ops::top_k(rec, x, None, Some(y), options),
        (Primitive::Gather(kind), Some(ids), _) => ops::gather(rec, x, ids, y, &indexing(*kind)),
        (Primitive::Scatter { kind, adds: true }, Some(ids), Some(updates)) => {
            ops::scatter_add(rec, updates, ids, y, &indexing(*kind))
        }
        (Primitive::Scatter { kind, .. }, Some(ids), Some(updates)) => {
            ops::scatter(rec, updates, ids, y, &indexing(*kind))
        }
        _ => unreachable!("{primitive:?} is no step, or lacks an input"),
    }
}

fn recurrence(
    rec: &mut Recorder,
    inputs: &[Option<Tensor>],
    outputs: &[Option<Tensor>],
    options: Recurrent<'static>,
) -> Result<()> {
    let (
        [Some(x), lengths, hidden, cell, Some(weight_ih), Some(weight_hh), vectors @ ..],
        [y, last_hidden, rest @ ..],
    ) = (inputs, outputs)
    else {
        unreachable!("a recurrence has the inputs of a layer")
    };
    let weights = (0..weight_ih.shape()[0]).map(|direction| {
        let mut own =
            CellWeights::new(weight_ih.select(0, direction)?, weight_hh.select(0, direction)?);
        for (vector, all) in
            [&mut own.bias_ih, &mut own.bias_hh, &mut own.peepholes].into_iter().zip(vectors)
        {
            *vector = all.as_ref().map(|all| all.select(0, direction)).transpose()?;
        }
        Ok(own)
    });
    let cell = &cell.clone().filter(|_| options.cell.has_cell_state());
    let last_cell = rest.first().unwrap_or(&None);
    let last_hidden = match (last_hidden, last_cell) {
        (None, Some(cell)) => Some(rec.scratch(DType::F32, cell.shape())?),
        _ => last_hidden.clone(),
    };
    let [first, last] = [(hidden.clone(), cell), (last_hidden, last_cell)]
        .map(|(hidden, cell)| Some(State::new(hidden?, cell.clone())));
    let call = Recurrence::new(weights.collect::<Result<Vec<_>>>()?, options)
        .input(x)
        .lengths(lengths.as_ref())
        .first_state(first.as_ref())
        .last_state(last.as_ref());
    y.iter().fold(call, Recurrence::output).record(rec)
}
