//! Traces one step of a model's loop on stand-ins, and makes a loop of the graph from it.

use vkseq::graph::import::{Checked, Function, Tracer, Value};

use super::{Form, Progress, truth};
use crate::ElementType::I64;
use crate::specialise::sequences::Sequence;
use crate::specialise::{Item, Scope, Stop, Walk, Walked, at};

/// A batch has half as many steps as came before it, so that neither the questions nor the steps past the end cost much.
const FEWEST_IN_A_BATCH: usize = 8;
const MOST_IN_A_BATCH: usize = 1024;
/// The status of a batch after which the loop goes on. Any other is the number of its steps that counted.
const GOES_ON: f64 = -1.0;

/// A step on stand-ins.
struct Traced {
    tracer: Tracer,
    goes_on: Value,
    /// For each of the tracer's states.
    next: Vec<Value>,
    /// With the place of each item that it changes.
    changes: Vec<(usize, Change)>,
}

enum Change {
    /// It becomes this one of the states.
    Becomes(usize),
    /// A sequence gets a run of tensors.
    Grows(Value),
}

/// Each sequence that a loop has added a run to, and how many tensors each step added.
pub type Added = Vec<(usize, usize)>;

impl Walk<'_> {
    /// Takes all steps that are left or a batch of them as one loop, if the body allows.
    pub(super) fn roll(
        &mut self,
        form: &Form<'_>,
        progress: &mut Progress,
        left: usize,
        scope: &Scope<'_>,
    ) -> Walked<bool> {
        if progress.goes_on.is_all(1.0) {
            let Some(traced) = self.trace(form, progress, false, scope)? else { return Ok(false) };
            if let Some((steps, goes_on)) = traced.count(left).map_err(at(form.label))? {
                progress.goes_on = truth(goes_on).map_err(at(form.label))?;
                return traced.close(steps, progress).map(|_| true).map_err(at(form.label));
            }
        }
        let Some(traced) = self.trace(form, progress, true, scope)? else { return Ok(false) };
        let steps = (progress.step / 2).clamp(FEWEST_IN_A_BATCH, MOST_IN_A_BATCH);
        // With an end in sight and nothing to cut off, the host need not ask at all.
        let adds_nothing =
            traced.changes.iter().all(|(_, change)| matches!(change, Change::Becomes(_)));
        let is_bounded =
            adds_nothing && progress.trip_count == Some(progress.step + left) && left <= 8 * steps;
        let close = || {
            let (last, added) =
                traced.close(if is_bounded { left } else { steps.min(left) }, progress)?;
            let [.., is_running, taken] = &last[..] else {
                unreachable!("a guarded step has both")
            };
            progress.goes_on = is_running.apply(Function::Not)?.select(taken, GOES_ON)?;
            progress.batch = Some(added);
            Ok(true)
        };
        close().map_err(at(form.label))
    }

    /// Nothing if steps differ in more than their values. A guarded step changes nothing once the condition has failed.
    fn trace(
        &mut self,
        form: &Form<'_>,
        progress: &Progress,
        is_guarded: bool,
        scope: &Scope<'_>,
    ) -> Walked<Option<Traced>> {
        let mut tracer = Tracer::default();
        let mut states = Vec::new();
        let mut stand_ins = || {
            let mut state = |first: &Value| {
                states.push(tracer.state(first));
                states[states.len() - 1].clone()
            };
            state(&Value::filled(I64, progress.step, &[])?);
            let carried =
                progress.items[..form.carried].iter().enumerate().map(|(place, item)| match item {
                    _ if form.hands_on(place) => Ok(item.clone()),
                    Item::Sequence(all) => Ok(Item::Sequence(Sequence {
                        earlier: Some(state(&all.length()?)),
                        runs: Vec::new(),
                    })),
                    tensor => Ok(Item::Tensor(state(tensor.tensor()?))),
                });
            let carried = carried.collect::<Checked<Vec<_>>>()?;
            let is_running =
                is_guarded.then(|| scope.and_taken(progress.goes_on.clone())).transpose()?;
            let is_running = is_running.map(|first| state(&first));
            is_guarded
                .then(|| Value::filled(I64, 0.0, &[]).map(|first| state(&first)))
                .transpose()?;
            Checked::Ok((carried, is_running))
        };
        let (carried, is_running) = stand_ins().map_err(at(form.label))?;
        let inner =
            Scope { is_taken: is_running.clone().or(scope.is_taken.clone()), ..scope.inner() };
        match self.step(form, &states[0], &carried, inner) {
            Ok((goes_on, outputs)) => {
                Ok(Traced::new(tracer, form, &states, goes_on, &outputs, is_running)
                    .unwrap_or(None))
            }
            // Unrolling finds the error again if it is one.
            Err(Stop::Failed(_)) if self.nodes <= crate::limits::NODES => Ok(None),
            Err(Stop::Asks(question)) if tracer.varies(&question.value) => Ok(None),
            Err(stop) => Err(stop),
        }
    }
}

impl Traced {
    /// `states` are the step's number, those of the carried values, and if it is guarded, whether it runs and how many have.
    fn new(
        tracer: Tracer,
        form: &Form<'_>,
        states: &[Value],
        goes_on: Value,
        outputs: &[Item],
        is_running: Option<Value>,
    ) -> Checked<Option<Self>> {
        let (mut next, mut changes) = (vec![states[0].add(1.0)?], Vec::new());
        for (place, output) in outputs.iter().enumerate() {
            if place >= form.carried {
                changes.push((place, Change::Grows(output.tensor()?.with_axes(0..0, &[1])?)));
                continue;
            } else if form.hands_on(place) {
                continue;
            }
            let state = &states[next.len()];
            let new = match output {
                Item::Sequence(all) if all.earlier.as_ref() == Some(state) => {
                    let added =
                        (!all.runs.is_empty()).then(|| Value::concat(&all.runs, 0)).transpose()?;
                    changes.extend(added.map(|run| (place, Change::Grows(run))));
                    all.length()?
                }
                Item::Tensor(new)
                    if (new.shape(), new.element_type())
                        == (state.shape(), state.element_type()) =>
                {
                    changes.push((place, Change::Becomes(next.len())));
                    is_running
                        .as_ref()
                        .map_or(Ok(new.clone()), |is_running| is_running.select(new, state))?
                }
                _ => return Ok(None),
            };
            next.push(new);
        }
        if let Some(is_running) = is_running {
            next.push(Value::map(Function::And, &[&is_running, &goes_on])?);
            next.push(states[next.len()].add(&is_running.cast(I64)?)?);
        }
        Ok(Some(Self { tracer, goes_on, next, changes }))
    }

    /// How many of the steps that are left it takes, and the condition after those, if the host can tell.
    fn count(&self, left: usize) -> Checked<Option<(usize, bool)>> {
        let mut horizon = left.min(64);
        while horizon > 0 && !self.goes_on.is_all(1.0) {
            let tests = self.tracer.ahead(horizon, &self.next, &self.goes_on)?;
            let Some(tests) = tests.map_or(Ok(None), |tests| tests.known())? else {
                return Ok(None);
            };
            if let Some(last) = tests.elements().position(|test| !test.is_true()) {
                return Ok(Some((last + 1, false)));
            }
            horizon = if horizon == left { 0 } else { left.min(8 * horizon) };
        }
        Ok(Some((left, true)))
    }

    /// Moves a loop on by so many steps. Gives the last states, and what each step added to which sequence.
    fn close(self, steps: usize, progress: &mut Progress) -> Checked<(Vec<Value>, Added)> {
        let outputs = Vec::from_iter(self.changes.iter().filter_map(|(_, change)| match change {
            Change::Grows(run) => Some(run.clone()),
            Change::Becomes(_) => None,
        }));
        let mut last = self.tracer.close(steps, &self.next, &outputs)?;
        let (mut runs, mut counts) = (last.split_off(self.next.len()).into_iter(), Vec::new());
        for (place, change) in self.changes {
            match (&mut progress.items[place], change) {
                (Item::Sequence(all), Change::Grows(added)) => {
                    let (run, each_step) =
                        (runs.next().expect("it was an output"), added.shape()[0]);
                    all.runs.push(run.with_axes(0..2, &[steps * each_step])?);
                    counts.push((place, each_step));
                }
                (item, Change::Becomes(state)) => *item = Item::Tensor(last[state].clone()),
                _ => unreachable!("only a sequence grows"),
            }
        }
        progress.step += steps;
        Ok((last, counts))
    }
}
