//! The bindings, the push constants and the linked code of `elementwise/epilogue.wgsl`.

use std::ops::Range;

use smallvec::SmallVec;
use vkseq_shaders::elementwise::epilogue::{self as kernel, EPILOGUE, IS_HALF, IS_WIDE, PROLOGUE};

use super::{Epilogue, Prologue};
use crate::layout::Layout;
use crate::ops::{Expression, Formulas};
use crate::tensor::Storage;
use crate::vulkan::{Code, Line};
use crate::{DType, Recorder, Tensor};

const LOADS_OF_INPUTS: [&str; Epilogue::MOST_INPUTS] = [
    "linked_load_x_0",
    "linked_load_x_1",
    "linked_load_x_2",
    "linked_load_x_3",
    "linked_load_x_4",
    "linked_load_x_5",
    "linked_load_x_6",
];
const LOADS_OF_OUTPUTS: [&str; Epilogue::MOST_OUTPUTS] =
    ["linked_load_y_0", "linked_load_y_1", "linked_load_y_2"];
const STORES: [&str; Epilogue::MOST_OUTPUTS] =
    ["linked_store_y_0", "linked_store_y_1", "linked_store_y_2"];
const PUSHED_NUMBERS: usize = 7;

impl Epilogue {
    /// The bindings of a kernel's prologue and epilogue together. Parts of one scratch tensor share one, as do views that touch or interleave.
    pub const MOST_INPUTS: usize = 7;
    pub const MOST_OUTPUTS: usize = 3;
}

/// Which four elements a kernel takes together.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops) enum Quads {
    /// Any four, or one.
    Scattered,
    /// Neighbours along this axis, from a multiple of four.
    Along(usize),
}

impl Quads {
    pub const ALONG_ROWS: Self = Self::Along(1);
    pub const ALONG_COLUMNS: Self = Self::Along(3);
}

/// Its tensors have four axes, as [`Epilogue::as_matrix`] gives them, or five.
struct Section<'a> {
    case: usize,
    tensors: &'a Epilogue,
    /// Those of the outputs, and then the operand of a prologue.
    formulas: Formulas,
    quads: Quads,
}

#[derive(Default)]
pub(in crate::ops) struct Linked {
    pub code: Code,
    /// Flat, and each from the start of its bound range.
    read: Vec<Tensor>,
    written: Vec<Tensor>,
    pushed: SmallVec<[u32; PUSHED_NUMBERS]>,
    loads: usize,
    split_by: [usize; 4],
}

impl<'a> Section<'a> {
    fn new(
        case: usize,
        tensors: &'a Epilogue,
        operand: Option<&Expression>,
        quads: Quads,
    ) -> Option<Self> {
        let stored = tensors.outputs.iter().map(|(formula, _)| formula);
        let formulas = Formulas::new(stored.chain(operand)).filter(Formulas::are_on_floats)?;
        Some(Self { case, tensors, formulas, quads })
    }

    /// The numbers of the inputs that are read, in the order of their registers, with their tensors.
    fn loaded(&self) -> impl Iterator<Item = (usize, &'a Tensor)> {
        let numbers = self.formulas.inputs().filter(|&number| number > 0);
        numbers.map(|number| (number, &self.tensors.inputs[number - 1]))
    }

    fn form_of(&self, tensor: &Tensor) -> usize {
        let is_wide = match self.quads {
            Quads::Scattered => false,
            Quads::Along(axis) => {
                let others = (0..tensor.shape().len()).filter(|&other| other != axis);
                tensor
                    .with_axes(&SmallVec::<[_; 5]>::from_iter(others.chain([axis])))
                    .is_aligned_to(4)
            }
        };
        usize::from(is_wide) * IS_WIDE + usize::from(tensor.dtype() == DType::F16) * IS_HALF
    }
}

impl Linked {
    /// For a kernel that finds its places itself. Nothing if the formulas or their tensors do not fit a kernel.
    pub fn new(rec: &Recorder, epilogue: &Epilogue, quads: Quads) -> Option<Self> {
        Self::default().with(rec, &[Section::new(EPILOGUE, epilogue, None, quads)?])
    }

    /// Likewise for one that calls `places_in_matrix`.
    pub fn of_matrices(
        rec: &Recorder,
        prologue: Option<(&Prologue, Quads)>,
        (epilogue, quads): (&Epilogue, Quads),
    ) -> Option<Self> {
        let mut sections = Vec::with_capacity(2);
        if let Some((Prologue { operand, tensors }, quads)) = prologue {
            sections.push(Section::new(PROLOGUE, tensors, Some(operand), quads)?);
        }
        sections.push(Section::new(EPILOGUE, epilogue, None, quads)?);
        let mut linked = Self::default();
        for Section { case, tensors, .. } in &sections {
            let digits = tensors.first().shape().rchunks_exact(2).rev();
            for (place, pair) in (2 * case..).zip(digits).filter(|(_, pair)| pair[0] > 1) {
                linked.split_by[place] = 1 + linked.push(pair[1] as u32)?;
            }
        }
        linked.with(rec, &sections)
    }

    /// Whether the kernel needs its variant with f16.
    pub fn has_halves(&self) -> bool {
        self.read.iter().chain(&self.written).any(|tensor| tensor.dtype() == DType::F16)
    }

    pub fn arguments(&self) -> kernel::Arguments<&Tensor> {
        kernel::Arguments {
            x: std::array::from_fn(|slot| self.read.get(slot)),
            y: std::array::from_fn(|slot| self.written.get(slot)),
            number: std::array::from_fn(|at| self.pushed.get(at).map_or(0, |&word| word as usize)),
            loads: self.loads.max(1),
            split_by: self.split_by,
        }
    }

    fn with(mut self, rec: &Recorder, sections: &[Section<'_>]) -> Option<Self> {
        let outputs = || sections.iter().flat_map(|section| &section.tensors.outputs);
        self.written.extend(outputs().map(|(_, y)| spanning(rec, y, y.layout.span())));
        // An input that is also an output is read through the same binding, since two bindings must not overlap.
        let output_of = |input: &Tensor| outputs().position(|(_, y)| y.is_same_view(input));
        let mut bindings = SmallVec::<[_; 8]>::new();
        for (_, input) in sections.iter().flat_map(Section::loaded) {
            bindings.push(output_of(input).ok_or_else(|| self.bind_input(rec, input)));
        }
        let fits = self.read.len() <= Epilogue::MOST_INPUTS
            && self.written.len() <= Epilogue::MOST_OUTPUTS
            && (rec.capabilities().f16 || !self.has_halves());
        fits.then_some(())?;

        let (mut code, mut bindings) = (Code::default(), bindings.into_iter());
        for section in sections {
            code.section("linked_loads", section.case);
            for (register, ((_, input), binding)) in section.loaded().zip(&mut bindings).enumerate()
            {
                let (load, bound) = match binding {
                    Ok(slot) => (LOADS_OF_OUTPUTS[slot], &self.written[slot]),
                    Err(slot) => (LOADS_OF_INPUTS[slot], &self.read[slot]),
                };
                let offsets = self.offsets(&mut code, input, bound.layout.offset);
                let value = code.call(load, section.form_of(input), &[offsets]);
                code.call("linked_set", register, &[value]);
                self.loads = self.loads.max(register + 1);
            }
        }
        let mut slots = 0..;
        for section in sections {
            code.section("linked_steps", section.case);
            let source = |code: &mut Code, number| match section
                .loaded()
                .position(|(loaded, _)| loaded == number)
            {
                Some(register) => code.call("linked_get", register, &[]),
                None => code.call("linked_results", 0, &[]),
            };
            let values = section
                .formulas
                .link_with(&mut code, source, |code, words| self.numbers(code, words));
            let (stored, operand) = values.split_at(section.tensors.outputs.len());
            for (((_, y), &value), slot) in
                section.tensors.outputs.iter().zip(stored).zip(&mut slots)
            {
                let offsets = self.offsets(&mut code, y, self.written[slot].layout.offset);
                code.call(STORES[slot], section.form_of(y), &[offsets, value]);
            }
            operand.iter().for_each(|&value| _ = code.call("linked_operand", 0, &[value]));
        }
        Some(Self { code, ..self })
    }

    /// Gives its slot.
    fn bind_input(&mut self, rec: &Recorder, input: &Tensor) -> usize {
        let span = input.layout.span();
        for (slot, bound) in self.read.iter_mut().enumerate() {
            let other = bound.layout.span();
            // What lies between two parts of an application's buffer may be in other use.
            let may_join = matches!(input.storage, Storage::Scratch(..))
                || (span.start <= other.end && other.start <= span.end);
            if may_join
                && (bound.storage.id(), bound.dtype()) == (input.storage.id(), input.dtype())
            {
                let both =
                    spanning(rec, input, span.start.min(other.start)..span.end.max(other.end));
                if rec.can_bind(&both) {
                    *bound = both;
                    return slot;
                }
            }
        }
        self.read.push(spanning(rec, input, span));
        self.read.len() - 1
    }

    /// The place of a number among the push constants, unless they are full.
    fn push(&mut self, number: u32) -> Option<usize> {
        if !self.pushed.contains(&number) && self.pushed.len() < PUSHED_NUMBERS {
            self.pushed.push(number);
        }
        self.pushed.iter().position(|&pushed| pushed == number)
    }

    /// A vector that repeats these words. Zero and one stay in the code, where they fold away.
    fn numbers(&mut self, code: &mut Code, words: &[u32]) -> Line {
        let (mut vector, mut are_pushed) = ([0; 4], 0);
        for (lane, &word) in words.iter().cycle().take(4).enumerate() {
            let place = (word > 1).then(|| self.push(word)).flatten();
            vector[lane] = place.map_or(word, |place| place as u32);
            are_pushed |= usize::from(place.is_some()) << lane;
        }
        let vector = code.vector(vector);
        if are_pushed == 0 { vector } else { code.call("linked_numbers", are_pushed, &[vector]) }
    }

    /// Of the current quad, in a binding that starts at `start`.
    fn offsets(&mut self, code: &mut Code, tensor: &Tensor, start: usize) -> Line {
        let mut strides = [0; 5];
        let axes = tensor.shape().iter().zip(tensor.strides()).rev();
        for (word, (&extent, &stride)) in strides.iter_mut().rev().zip(axes) {
            *word = if extent == 1 { 0 } else { stride as u32 };
        }
        let inner = self.numbers(code, &strides[1..]);
        let origin = self.numbers(code, &[(tensor.layout.offset - start) as u32, strides[0]]);
        code.call("linked_offsets", 0, &[origin, inner])
    }
}

/// These elements of a tensor's storage, and those before them back to where a binding can start.
fn spanning(rec: &Recorder, tensor: &Tensor, span: Range<usize>) -> Tensor {
    let alignment = rec.capabilities().binding_alignment / tensor.dtype().size();
    let start = span.start / alignment * alignment;
    tensor.with_layout(Layout::new(&[span.end - start], &[1], start as isize))
}
