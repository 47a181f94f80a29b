//! Sequences of tensors. They exist only while a model is specialised.

use vkseq::graph::import::{Checked, Problem, Value, axis_among, bail, ensure};
use vkseq::ops::{IndexKind, Indexing};

use super::{Item, Scope, Walk, Walked};
use crate::ElementType::I64;
use crate::operators::{Call, size};
use crate::read::Node;

#[derive(Clone, Default)]
pub struct Sequence {
    /// In a step of a loop: how many tensors come before the runs, which the step does not have.
    pub earlier: Option<Value>,
    /// Each has tensors of one shape along its first axis, so that a loop's outputs are one value.
    pub runs: Vec<Value>,
}

impl Sequence {
    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.shape()[0]).sum()
    }

    pub fn length(&self) -> Checked<Value> {
        let here = Value::filled(I64, self.len(), &[])?;
        self.earlier.as_ref().map_or(Ok(here.clone()), |earlier| earlier.add(&here))
    }

    pub fn push(&mut self, tensor: &Value) -> Checked<()> {
        self.runs.push(tensor.with_axes(0..0, &[1])?);
        Ok(())
    }

    /// All its runs, which a step of a loop cannot have.
    fn whole(&self) -> Checked<&[Value]> {
        self.earlier.clone().map_or(Ok(&self.runs), |earlier| Err(Problem::NotKnown(earlier)))
    }

    /// Its tensors along a new first axis.
    pub fn stacked(&self) -> Checked<Value> {
        ensure!(!self.whole()?.is_empty(), "has an empty sequence");
        Value::concat(&self.runs, 0)
    }

    /// Those before a position, and the rest.
    fn split(&self, position: i64, may_be_end: bool) -> Checked<[Vec<Value>; 2]> {
        let (runs, length) = (self.whole()?, self.len() as i64);
        ensure!(
            (-length..length + i64::from(may_be_end)).contains(&position),
            "has the position {position} in a sequence of {length}"
        );
        let mut left = (if position < 0 { position + length } else { position }) as usize;
        let mut halves = [Vec::new(), Vec::new()];
        for run in runs {
            let (count, before) = (run.shape()[0], left.min(run.shape()[0]));
            halves[0].extend((before > 0).then(|| run.slice(0, 0..before)));
            halves[1].extend((before < count).then(|| run.slice(0, before..count)));
            left -= before;
        }
        Ok(halves)
    }

    fn get(&self, call: &Call<'_>) -> Checked<Value> {
        let runs = self.whole()?;
        let is_even = runs.windows(2).all(|pair| pair[0].shape()[1..] == pair[1].shape()[1..]);
        if is_even && !call.input(1)?.node.is_steady {
            let along = Indexing::new(IndexKind::Slices(0)).from_end(true);
            return self.stacked()?.gather(&call.indices(1)?.reshape(&[])?, along);
        }
        let [_, rest] = self.split(call.input(1)?.number()?.integer(), false)?;
        rest[0].slice(0, 0..1).without_axes(&[0])
    }

    fn with(&self, call: &Call<'_>) -> Checked<Self> {
        let [runs, rest] = match call.optional(2) {
            Some(position) => self.split(position.number()?.integer(), true)?,
            None => [self.runs.clone(), Vec::new()],
        };
        let mut longer = Self { runs, earlier: self.earlier.clone() };
        longer.push(call.input(1)?)?;
        longer.runs.extend(rest);
        Ok(longer)
    }

    fn joined(&self, call: &Call<'_>) -> Checked<Value> {
        let (runs, is_new) = (self.whole()?, call.flag("new_axis", false)?);
        let Some(first) = runs.first() else { bail!("has an empty sequence") };
        let axis = axis_among(call.integer("axis", None)?, first.rank() - usize::from(!is_new))?;
        let parts = runs.iter().map(|run| {
            ensure!(
                run.rank() == first.rank(),
                "joins tensors of {} and of {} axes",
                first.rank() - 1,
                run.rank() - 1
            );
            let run = run.moved(0, axis);
            if is_new {
                Ok(run)
            } else {
                run.with_axes(axis..axis + 2, &[run.shape()[axis] * run.shape()[axis + 1]])
            }
        });
        Value::concat(&parts.collect::<Checked<Vec<_>>>()?, axis)
    }
}

fn split_to_sequence(call: &Call<'_>) -> Checked<Sequence> {
    let (x, axis, keeps_axis) = (call.x()?, call.axis(0)?, call.flag("keepdims", true)?);
    let length = x.shape()[axis];
    // Each as a count of parts and their length.
    let groups = match call.optional(1) {
        None if !keeps_axis => return Ok(Sequence { earlier: None, runs: vec![x.moved(axis, 0)] }),
        None => vec![(length, 1)],
        Some(each) if each.rank() == 0 => {
            let each = size(each.number()?.integer())?;
            ensure!(each > 0, "has parts of length 0");
            vec![(length / each, each), (usize::from(length % each > 0), length % each)]
        }
        Some(lengths) => {
            let lengths = lengths.integers()?.into_iter().map(size).collect::<Checked<Vec<_>>>()?;
            ensure!(
                lengths.iter().sum::<usize>() == length,
                "cannot split an axis of {length} into parts of those lengths"
            );
            lengths.chunk_by(PartialEq::eq).map(|same| (same.len(), same[0])).collect()
        }
    };
    let mut end = 0;
    let runs = groups.into_iter().filter(|&(count, _)| count > 0).map(|(count, each)| {
        end += count * each;
        Ok(x.slice(axis, end - count * each..end)
            .with_axes(axis..axis + 1, &[count, each])?
            .moved(axis, 0))
    });
    Ok(Sequence { earlier: None, runs: runs.collect::<Checked<_>>()? })
}

impl Walk<'_> {
    pub(super) fn of_sequences(
        &mut self,
        node: &Node,
        inputs: &[Option<Item>],
        scope: &Scope<'_>,
    ) -> Walked<Item> {
        let mut tensors = inputs.to_vec();
        let given = tensors
            .first_mut()
            .and_then(|first| first.take_if(|first| matches!(first, Item::Sequence(_))));
        let sequence = || match &given {
            Some(Item::Sequence(sequence)) => Ok(sequence),
            _ => Err(Problem::from("takes a sequence as its first input".to_owned())),
        };
        let mut call = self.call(node, &tensors, scope)?;
        self.answering(&mut call, &node.label, scope, |call| {
            let _only_for_type_checks = call.attribute("dtype");
            let item = match &*node.label.operator {
                "SequenceEmpty" => Item::Sequence(Sequence::default()),
                "SequenceConstruct" => {
                    let mut all = Sequence::default();
                    call.all()?.iter().try_for_each(|tensor| all.push(tensor))?;
                    Item::Sequence(all)
                }
                "SplitToSequence" => Item::Sequence(split_to_sequence(call)?),
                "SequenceInsert" => Item::Sequence(sequence()?.with(call)?),
                "SequenceAt" => Item::Tensor(sequence()?.get(call)?),
                "SequenceLength" => Item::Tensor(sequence()?.length()?),
                _ => Item::Tensor(sequence()?.joined(call)?),
            };
            call.finish().map(|()| item)
        })
    }
}
