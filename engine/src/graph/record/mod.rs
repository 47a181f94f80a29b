//! A plan's steps as calls of operations.

mod backward;
mod forward;
mod fused;
mod recurrence;

use rustc_hash::FxHashMap;

use super::ir::Primitive;
use super::plan::{Action, Buffer, Plan, Step, View};
use super::{GraphOptions, custom};
use crate::ops::{self, Gradient, Saved};
use crate::{Error, Recorder, Result, Tensor};

/// The tensors of a step's inputs or outputs. Those that are left out, or that nothing reads, are absent.
type Tensors<'a> = &'a [Option<Tensor>];

/// One recording of a plan.
pub struct Run<'a> {
    pub plan: &'a Plan,
    pub options: &'a GraphOptions,
    /// A dense one for each buffer that is not to be scratch.
    pub tensors: Vec<Option<Tensor>>,
    /// What recurrences have left for their backward passes, by the buffers that stand for it.
    pub saved: FxHashMap<usize, Saved>,
    pub repeat: &'a Repeat<'a>,
    /// For each buffer, how often the steps of this recording read it. One that is wanted counts as read.
    pub readers: Vec<usize>,
}

/// Records a loop, given its place, its inputs and its results.
type Repeat<'a> = dyn Fn(&mut Recorder, usize, Tensors<'_>, Tensors<'_>) -> Result<()> + 'a;

impl Run<'_> {
    /// The steps of one kernel.
    pub fn record(&mut self, rec: &mut Recorder, steps: &[&Step]) -> Result<()> {
        let main = steps
            .iter()
            .find(|step| matches!(step.action, Action::Primitive(_)))
            .unwrap_or(&steps[0]);
        let mut run = |rec: &mut Recorder| match steps {
            [step] => self.alone(rec, step),
            _ => self.fused(rec, steps),
        };
        match (&main.action, &main.label) {
            (Action::Nothing, _) => Ok(()),
            (_, None) => run(rec),
            (_, Some(label)) => rec.label(&label.name, run).map_err(|error| match &error {
                Error::Argument { operation, .. } | Error::Limit { operation, .. } => {
                    label.refuse(&error.to_string()[operation.len() + ": ".len()..])
                }
                _ => error,
            }),
        }
    }

    fn alone(&mut self, rec: &mut Recorder, step: &Step) -> Result<()> {
        let inputs = &self.tensors_of(rec, &step.inputs)?;
        let outputs = &self.tensors_of(rec, &step.outputs)?;
        match (&step.action, &inputs[..], &outputs[..]) {
            (Action::Primitive(primitive), ..) => {
                self.primitive(rec, primitive, step, inputs, outputs)
            }
            (&Action::Loop(place), ..) => (self.repeat)(rec, place, inputs, outputs),
            (Action::Formula(formula), _, [Some(y)]) => {
                ops::evaluate(rec, formula, &Vec::from_iter(inputs.iter().flatten()), y)
            }
            (Action::Copy | Action::Start, [Some(x)], [Some(y)]) => ops::copy(rec, x, y),
            (Action::Clear, _, [Some(y)]) => ops::fill(rec, y, 0u8),
            _ => Ok(()),
        }
    }

    fn tensors_of(
        &mut self,
        rec: &mut Recorder,
        views: &[Option<View>],
    ) -> Result<Vec<Option<Tensor>>> {
        let mut tensor_of = |View { buffer, layout }: &View| {
            let Buffer { dtype, shape, .. } = &self.plan.buffers[*buffer];
            let whole = match &mut self.tensors[*buffer] {
                Some(whole) => whole,
                absent => absent.insert(rec.scratch(*dtype, shape)?),
            };
            whole.view(&layout.shape, &layout.strides, layout.offset)
        };
        views.iter().map(|view| view.as_ref().map(&mut tensor_of).transpose()).collect()
    }

    /// With scratch for those that nothing reads.
    fn all_results(
        &self,
        rec: &mut Recorder,
        step: &Step,
        outputs: Tensors<'_>,
    ) -> Result<Vec<Tensor>> {
        let results = outputs.iter().zip(&step.writes).map(|(output, &buffer)| {
            let Buffer { dtype, shape, .. } = &self.plan.buffers[buffer];
            output.clone().map_or_else(|| rec.scratch(*dtype, shape), Ok)
        });
        results.collect()
    }

    fn primitive(
        &mut self,
        rec: &mut Recorder,
        primitive: &Primitive,
        step: &Step,
        inputs: Tensors<'_>,
        outputs: Tensors<'_>,
    ) -> Result<()> {
        let precision = primitive.precision(self.options.precision);
        let Primitive::Backward(forward) = primitive else {
            return match primitive {
                Primitive::Recurrence(options) => {
                    let options =
                        options.precision(precision).path(options.path.or(self.options.path));
                    let is_saved = step.outputs.last().and_then(Option::as_ref);
                    let saved = is_saved
                        .map(|view| self.saved.entry(view.buffer).or_insert(Saved::in_scratch()));
                    recurrence::forward(rec, options, inputs, outputs, saved)
                }
                Primitive::Cell(cell) => {
                    let results = self.all_results(rec, step, outputs)?;
                    cell.record(rec, inputs, &results)
                }
                Primitive::FormulaScan(scan) => {
                    let results = self.all_results(rec, step, outputs)?;
                    scan.record(rec, &Vec::from_iter(inputs.iter().flatten().cloned()), &results)
                }
                Primitive::Custom(operation) => custom::forward(rec, &**operation, inputs, outputs),
                _ => forward::record(rec, primitive, precision, inputs, outputs),
            };
        };
        let (inputs, rest) = inputs.split_at(outputs.len());
        let (results, d_results) = rest.split_at(rest.len() / 2);
        match &**forward {
            Primitive::Recurrence(_) => {
                let stand_in = step.inputs[inputs.len() + results.len() - 1].as_ref();
                let saved = stand_in.and_then(|view| self.saved.get(&view.buffer));
                recurrence::backward(
                    rec,
                    saved.expect("the forward pass comes first"),
                    inputs,
                    d_results,
                    outputs,
                )
            }
            Primitive::Custom(operation) => {
                custom::backward(rec, &**operation, [inputs, results, d_results, outputs])
            }
            _ => backward::record(
                rec,
                forward,
                precision,
                [inputs, results, d_results, outputs],
                None,
            ),
        }
    }
}

/// An input that is always there.
fn given(tensors: Tensors<'_>, place: usize) -> &Tensor {
    tensors[place].as_ref().expect("only optional inputs are left out")
}

fn gradient(target: &Option<Tensor>) -> Gradient<'_> {
    target.as_ref().map_or(Gradient::Skip, Gradient::Set)
}
