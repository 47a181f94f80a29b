//! `Loop` and `Scan`, each in the best of three ways that fits its body.
//!
//! 1. If the number of steps follows from counters, it is one loop of the graph.
//! 2. If the condition depends on data, each batch of steps is such a loop, whose states stand still once the
//!    condition has failed. The host asks after each batch whether that has happened.
//! 3. If shapes differ from step to step, it is unrolled.

mod rolled;

use std::sync::Arc;

use vkseq::graph::import::{Checked, Value, axis_among, ensure};
use vkseq::ops::{IndexKind, Indexing};

use super::sequences::Sequence;
use super::{Item, Scope, Stop, Walk, Walked, at};
use crate::ElementType::{Bool, F32, I64};
use crate::read::{Graph, Label, Node};
use rolled::Added;

/// A state may get its lasting shape only in the first step.
const MOST_FAILED_TRACES: usize = 2;

/// A loop between two steps.
#[derive(Clone)]
pub struct Progress {
    step: usize,
    trip_count: Option<usize>,
    /// The condition, or after a batch its status.
    goes_on: Value,
    /// The carried values, and then a sequence for each output of the steps.
    items: Vec<Item>,
    /// If the last steps were a batch.
    batch: Option<Added>,
    failed_traces: usize,
}

struct Form<'a> {
    label: &'a Arc<Label>,
    body: &'a Graph,
    carried: usize,
    /// A `Scan`'s inputs, with the steps along their first axis. Its body has no counter and no condition.
    scanned: Option<Vec<Value>>,
}

impl Progress {
    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.items.iter_mut().flat_map(Item::values_mut).chain([&mut self.goes_on])
    }
}

impl Form<'_> {
    /// The inputs and outputs of the body that come before the carried values.
    fn leading(&self) -> [usize; 2] {
        if self.scanned.is_some() { [0, 0] } else { [2, 1] }
    }

    fn start(
        &self,
        trip_count: Option<usize>,
        goes_on: Value,
        mut items: Vec<Item>,
    ) -> Checked<Progress> {
        let [inputs, outputs] = self.leading().map(|leading| leading + self.carried);
        let inputs = inputs + self.scanned.iter().flatten().count();
        let Graph { inputs: has_inputs, outputs: has_outputs, .. } = self.body;
        ensure!(
            has_inputs.len() == inputs && has_outputs.len() >= outputs,
            "has a body with {} inputs and {} outputs; expected {inputs}, and at least {outputs}",
            has_inputs.len(),
            has_outputs.len()
        );
        items.resize(has_outputs.len() - self.leading()[1], Item::Sequence(Sequence::default()));
        Ok(Progress { step: 0, trip_count, goes_on, items, batch: None, failed_traces: 0 })
    }

    /// Whether the body hands a carried value on as it is, as Keras does with weights.
    fn hands_on(&self, place: usize) -> bool {
        let [inputs, outputs] = self.leading();
        let [input, output] =
            [&self.body.inputs[inputs + place].name, &self.body.outputs[outputs + place].name];
        let copies = |node: &Node| {
            node.label.operator == "Identity"
                && node.inputs == [&**input]
                && node.outputs == [&**output]
        };
        input == output || self.body.nodes.iter().any(copies)
    }
}

fn truth(holds: bool) -> Checked<Value> {
    Value::filled(Bool, holds, &[])
}

fn present(inputs: &[Option<Item>]) -> Checked<Vec<Item>> {
    inputs
        .iter()
        .map(|input| Ok(input.clone().ok_or("lacks a carried value".to_owned())?))
        .collect()
}

impl Walk<'_> {
    pub(super) fn counted_or_while(
        &mut self,
        node: &Node,
        inputs: &[Option<Item>],
        scope: &Scope<'_>,
    ) -> Walked<Vec<Item>> {
        let (leading, carried) = inputs.split_at(inputs.len().min(2));
        let (call, label) = (self.call(node, leading, scope)?, &node.label);
        let form = Form {
            label,
            body: call.graph("body").map_err(at(label))?,
            carried: carried.len(),
            scanned: None,
        };
        let progress = match self.progress.take() {
            Some(progress) => progress,
            None => {
                let trip_count =
                    call.optional(0).map(|count| self.known(count, label, scope)).transpose()?;
                let start = || {
                    let trip_count = trip_count.as_ref().map(Value::number).transpose()?;
                    let trip_count = trip_count
                        .map(|count| usize::try_from(count.integer().max(0)).unwrap_or(usize::MAX));
                    let goes_on = call
                        .optional(1)
                        .map_or_else(|| truth(true), |test| test.reshape(&[])?.cast(Bool))?;
                    form.start(trip_count, goes_on, present(carried)?)
                };
                start().map_err(at(label))?
            }
        };
        self.repeat(&form, progress, scope)
    }

    pub(super) fn scan(
        &mut self,
        node: &Node,
        inputs: &[Option<Item>],
        scope: &Scope<'_>,
    ) -> Walked<Vec<Item>> {
        let (call, label) = (self.call(node, inputs, scope)?, &node.label);
        // In opset 8 all tensors have a batch first, and lengths come before them.
        let has_batch = scope.opset < 9;
        let listed = |name, place: usize| {
            Checked::Ok(call.integers(name)?.and_then(|all| all.get(place).copied()).unwrap_or(0))
        };
        let turned = |x: Value, name, place| {
            Checked::Ok(if listed(name, place)? == 0 {
                x
            } else {
                x.with_layout(x.layout.flipped(0))
            })
        };
        let tensors = || {
            ensure!(
                !has_batch || call.optional(0).is_none(),
                "has `sequence_lens`, which is not supported"
            );
            let all =
                (usize::from(has_batch)..inputs.len()).map(|place| call.input(place).cloned());
            let (all, scanned) =
                (all.collect::<Checked<Vec<_>>>()?, call.integer("num_scan_inputs", None)?);
            ensure!(
                (1..=all.len() as i64).contains(&scanned),
                "scans {scanned} of its {} inputs",
                all.len()
            );
            let rows = all[0].shape().first().copied().filter(|_| has_batch);
            ensure!(
                !has_batch
                    || all.iter().all(|x| rows > Some(0) && x.shape().first() == rows.as_ref()),
                "has inputs with no common batch"
            );
            Ok((all.len() - scanned as usize, all, rows))
        };
        let (carried, all, rows) = tensors().map_err(at(label))?;
        let of_row = |row: usize| {
            let mut tensors = all.iter().map(|x| {
                if has_batch { x.slice(0, row..row + 1).without_axes(&[0]) } else { Ok(x.clone()) }
            });
            let first = tensors
                .by_ref()
                .take(carried)
                .map(|x| x.map(Item::Tensor))
                .collect::<Checked<_>>()?;
            let scanned = tensors.enumerate().map(|(place, x)| {
                let x = x?;
                let x = x.moved(x.axis(listed("scan_input_axes", place)?)?, 0);
                turned(x, if has_batch { "directions" } else { "scan_input_directions" }, place)
            });
            let scanned = scanned.collect::<Checked<Vec<_>>>()?;
            let steps = scanned[0].shape()[0];
            ensure!(
                scanned.iter().all(|x| x.shape()[0] == steps),
                "scans inputs of different lengths"
            );
            let form = Form { label, body: call.graph("body")?, carried, scanned: Some(scanned) };
            Ok((form.start(Some(steps), truth(true)?, first)?, form))
        };
        let mut by_row = Vec::new();
        for row in 0..rows.unwrap_or(1) {
            let (progress, form) = of_row(row).map_err(at(label))?;
            by_row.push(self.repeat(&form, progress, scope)?);
        }
        let outputs = (0..by_row[0].len()).map(|place| {
            let y = by_row[0][place].tensor()?.clone();
            if has_batch {
                let mut rows = Sequence::default();
                by_row.iter().try_for_each(|outputs| rows.push(outputs[place].tensor()?))?;
                return rows.stacked();
            }
            let Some(place) = place.checked_sub(carried) else { return Ok(y) };
            let axis = axis_among(listed("scan_output_axes", place)?, y.rank())?;
            Ok(turned(y, "scan_output_directions", place)?.moved(0, axis))
        });
        outputs.map(|y| y.map(Item::Tensor)).collect::<Checked<_>>().map_err(at(label))
    }

    /// The last carried values, and the outputs of all steps.
    fn repeat(
        &mut self,
        form: &Form<'_>,
        mut progress: Progress,
        scope: &Scope<'_>,
    ) -> Walked<Vec<Item>> {
        let most = self.bindings.most_steps.unwrap_or(usize::MAX).min(vkseq::limits::STEPS);
        while self.is_unfinished(form, &mut progress, scope)? {
            let left = progress.trip_count.unwrap_or(usize::MAX).min(most) - progress.step;
            if left > 0 && progress.failed_traces < MOST_FAILED_TRACES {
                if self.roll(form, &mut progress, left, scope)? {
                    continue;
                }
                progress.failed_traces += 1;
            }
            if self.ask(form, &progress, scope)? == 0 {
                break;
            } else if left == 0 {
                return Err(at(form.label)(
                    format!("has not ended after {most} steps, which is the limit").into(),
                ));
            }
            self.unroll(form, &mut progress, scope)?;
        }
        // No step tells the shapes of the outputs, unless one is traced.
        if progress.step == 0 {
            progress.goes_on = truth(true).map_err(at(form.label))?;
            self.roll(form, &mut progress, 0, scope)?;
        }
        let ports = &form.body.outputs[form.leading()[1]..];
        let results = progress.items.into_iter().zip(ports).enumerate().map(
            |(place, (item, port))| match item {
                Item::Sequence(steps) if place >= form.carried && steps.runs.is_empty() => {
                    Value::filled(port.element_type.unwrap_or(F32), 0.0, &[0]).map(Item::Tensor)
                }
                Item::Sequence(steps) if place >= form.carried => steps.stacked().map(Item::Tensor),
                carried => Ok(carried),
            },
        );
        results.collect::<Checked<_>>().map_err(at(form.label))
    }

    /// The condition or the status. The next stage goes on from here.
    fn ask(&mut self, form: &Form<'_>, progress: &Progress, scope: &Scope<'_>) -> Walked<i64> {
        match self.known(&progress.goes_on, form.label, scope) {
            Err(Stop::Asks(mut question)) => {
                question.progress = Some(progress.clone());
                Err(Stop::Asks(question))
            }
            known => Ok(known?.number().map_err(at(form.label))?.integer()),
        }
    }

    /// False if the loop is sure to have ended. After a batch, this takes away what its steps past the end have added.
    fn is_unfinished(
        &mut self,
        form: &Form<'_>,
        progress: &mut Progress,
        scope: &Scope<'_>,
    ) -> Walked<bool> {
        let has_steps_left = Some(progress.step) != progress.trip_count;
        let Some(added) = progress.batch.clone() else {
            return Ok(has_steps_left && !progress.goes_on.is_all(0.0));
        };
        if !has_steps_left && added.is_empty() {
            return Ok(false);
        }
        let Ok(taken) = usize::try_from(self.ask(form, progress, scope)?) else {
            (progress.batch, progress.goes_on) = (None, truth(true).map_err(at(form.label))?);
            return Ok(has_steps_left);
        };
        for (place, each_step) in added {
            let run = progress.items[place].values_mut().last_mut().expect("the batch added it");
            *run = run.slice(0, 0..(taken * each_step).min(run.shape()[0]));
        }
        Ok(false)
    }

    /// The condition, the carried values and the outputs of one step.
    fn step(
        &mut self,
        form: &Form<'_>,
        number: &Value,
        carried: &[Item],
        mut scope: Scope<'_>,
    ) -> Walked<(Value, Vec<Item>)> {
        let inputs = || {
            let Some(scanned) = &form.scanned else {
                return Ok(
                    [&[Item::Tensor(number.clone()), Item::Tensor(truth(true)?)], carried].concat()
                );
            };
            let slices = scanned.iter().map(|x| match x.shape()[0] {
                0 => Value::filled(x.element_type(), 0.0, &x.shape()[1..]),
                _ => x.gather(number, Indexing::new(IndexKind::Slices(0))),
            });
            carried.iter().cloned().map(Ok).chain(slices.map(|x| x.map(Item::Tensor))).collect()
        };
        let inputs: Vec<_> = inputs().map_err(at(form.label))?;
        scope.counter = scope
            .counter
            .map(|counter| counter.at_step(number))
            .transpose()
            .map_err(at(form.label))?;
        let mut outputs = self.graph(
            form.body,
            inputs.into_iter().map(Some),
            Scope { is_private: true, ..scope },
        )?;
        if outputs.iter().any(Item::is_masked) {
            return Err(Stop::NeedsCounts);
        }
        let goes_on = match form.scanned {
            Some(_) => truth(true),
            None => outputs.remove(0).tensor().and_then(|test| test.reshape(&[])?.cast(Bool)),
        };
        Ok((goes_on.map_err(at(form.label))?, outputs))
    }

    fn unroll(
        &mut self,
        form: &Form<'_>,
        progress: &mut Progress,
        scope: &Scope<'_>,
    ) -> Walked<()> {
        let number = Value::filled(I64, progress.step, &[]).map_err(at(form.label))?;
        let outputs;
        (progress.goes_on, outputs) =
            self.step(form, &number, &progress.items[..form.carried], scope.inner())?;
        for (place, (item, output)) in progress.items.iter_mut().zip(outputs).enumerate() {
            match item {
                Item::Sequence(steps) if place >= form.carried => {
                    output.tensor().and_then(|y| steps.push(y)).map_err(at(form.label))?;
                }
                _ => *item = output,
            }
        }
        progress.step += 1;
        Ok(())
    }
}
