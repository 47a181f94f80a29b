//! The steps of one kernel as one call: a primitive with its prologue and its epilogue, or formulas alone.

use super::{Run, backward, forward, given};
use crate::graph::ir::Primitive;
use crate::graph::plan::{Action, Step};
use crate::ops::{self, Epilogue, Expression, Output, Prologue};
use crate::{Recorder, Result};

/// The formulas of some steps so far.
#[derive(Default)]
struct Formulas {
    tensors: Epilogue,
    /// By the buffer of each step's result.
    results: Vec<(usize, Expression)>,
}

impl Formulas {
    fn result(&self, buffer: usize) -> Option<Expression> {
        self.results.iter().find(|(other, _)| *other == buffer).map(|(_, formula)| formula.clone())
    }
}

impl Run<'_> {
    pub(super) fn fused(&mut self, rec: &mut Recorder, steps: &[&Step]) -> Result<()> {
        let found = steps.iter().enumerate().find_map(|(place, step)| match &step.action {
            Action::Primitive(primitive) => Some((place, primitive)),
            _ => None,
        });
        let Some((place, primitive)) = found else {
            let Formulas { tensors, .. } = self.formulas(rec, steps, steps)?;
            return ops::evaluate_together(rec, &tensors);
        };
        let (main, precision) = (steps[place], primitive.precision(self.options.precision));
        let epilogue = &self.formulas(rec, &steps[place..], steps)?.tensors;
        if let Primitive::Reduce(kind, axes) = primitive {
            let start = self.formulas(rec, &steps[..place], steps)?;
            let terms = match start.result(main.reads[0]) {
                Some(operand) => Prologue { operand, tensors: start.tensors },
                None => Prologue::load(given(&self.tensors_of(rec, &main.inputs)?, 0)),
            };
            let shape = main.inputs[0].as_ref().map_or(&[][..], |x| &x.layout.shape);
            let axes = Vec::from_iter(axes.iter().map(|&axis| axis as usize));
            return ops::sum_into(rec, (&terms, shape), (*kind, &axes), epilogue);
        }
        let inputs = &self.tensors_of(rec, &main.inputs)?;
        let Primitive::Backward(forward) = primitive else {
            return forward::record_into(
                rec,
                primitive,
                precision,
                inputs,
                Output::Fused(epilogue),
            );
        };
        let d_inputs = &[&[None], &self.tensors_of(rec, &main.outputs[1..])?[..]].concat();
        let (inputs, rest) = inputs.split_at(d_inputs.len());
        let (results, d_results) = rest.split_at(rest.len() / 2);
        backward::record(
            rec,
            forward,
            precision,
            [inputs, results, d_results, d_inputs],
            Some(epilogue),
        )
    }

    /// Of some steps of a kernel. A primitive among them gives input 0. A result is stored if it is read outside the kernel.
    fn formulas(
        &mut self,
        rec: &mut Recorder,
        steps: &[&Step],
        kernel: &[&Step],
    ) -> Result<Formulas> {
        let mut all = Formulas::default();
        let Some(Some(last)) = steps.last().map(|step| &step.outputs[0]) else { return Ok(all) };
        for step in steps {
            let formula = match &step.action {
                Action::Primitive(_) => Expression::input(0),
                Action::Formula(formula) => {
                    let operands = self.operands(rec, step, &mut all)?;
                    formula.substituted(|place| operands[place].clone())
                }
                _ => self.operands(rec, step, &mut all)?.remove(0),
            };
            let buffer = step.writes[0];
            let reads_inside =
                kernel.iter().flat_map(|step| &step.reads).filter(|&&read| read == buffer);
            if reads_inside.count() < self.readers[buffer] {
                let y = given(&self.tensors_of(rec, &step.outputs[..1])?, 0)
                    .reshape(&last.layout.shape)?;
                all.tensors.outputs.push((formula.clone(), y));
            }
            all.results.push((buffer, formula));
        }
        Ok(all)
    }

    /// Each is the formula of an earlier step, or an input that is added to those known.
    fn operands(
        &mut self,
        rec: &mut Recorder,
        step: &Step,
        known: &mut Formulas,
    ) -> Result<Vec<Expression>> {
        let operand = |(place, &buffer): (usize, &usize)| {
            if let Some(formula) = known.result(buffer) {
                return Ok(formula);
            }
            let tensor = given(&self.tensors_of(rec, &step.inputs[place..=place])?, 0).clone();
            let inputs = &mut known.tensors.inputs;
            let number = inputs
                .iter()
                .position(|other| other.identity() == tensor.identity())
                .unwrap_or(inputs.len());
            inputs.extend((number == inputs.len()).then_some(tensor));
            Ok(Expression::input(number + 1))
        };
        step.reads[..step.inputs.len()].iter().enumerate().map(operand).collect()
    }
}
