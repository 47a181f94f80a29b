//! Records a lowered expression, in as few dispatches as its length and the bindings allow.

use vkseq_shaders::elementwise::evaluate::{self as kernel, MOST_INPUTS};

use crate::kernel::pieces::{Piece, bindable_in_time};
use crate::kernel::walk::Walk;
use crate::layout::Axes;
use crate::ops::Activation;
use crate::record::Grid;
use crate::vulkan::{Code, Line};
use crate::{DType, Recorder, Result, Tensor};

/// The kernel has words for the numbers of so many.
const MOST_STEPS: usize = 32;

pub(super) struct Lowered {
    /// Each after its operands. Some may be unused.
    pub values: Vec<Value>,
    pub result: usize,
    /// In the shape of the result.
    pub tensors: Vec<Tensor>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Value {
    Source {
        source: Source,
        is_integer: bool,
    },
    /// Its bits.
    Float(u32),
    Integer(i64),
    Plain {
        function: usize,
        on_integers: bool,
        operands: [usize; 3],
    },
    Curve {
        is_gradient: bool,
        curve: Activation,
        operands: [usize; 2],
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Tensor(usize),
    Position(usize),
}

impl Value {
    fn operands(&self) -> &[usize] {
        match self {
            Self::Plain { operands, .. } => operands,
            Self::Curve { operands, .. } => operands,
            _ => &[],
        }
    }

    /// As a call of `elementwise/steps.wgsl`, unless it is a source. `line` gives an operand, and `numbers` one word or two.
    pub fn link(
        &self,
        code: &mut Code,
        line: impl Fn(usize) -> Line,
        mut numbers: impl FnMut(&mut Code, &[u32]) -> Line,
    ) -> Line {
        use kernel::{ADD, IS_NOT_ZERO, MINIMUM_OF, MULTIPLY, NEGATE, SELECT};
        match *self {
            Value::Source { .. } => unreachable!("each kernel has its own sources"),
            Value::Float(bits) => numbers(code, &[bits]),
            Value::Integer(value) => numbers(code, &[value as u32, (value >> 32) as u32]),
            Value::Plain { function, on_integers, operands } => {
                let family = match function {
                    _ if on_integers => "linked_on_integers",
                    ADD..=MULTIPLY | MINIMUM_OF..=NEGATE | IS_NOT_ZERO | SELECT => "linked_plain",
                    _ => "linked_long",
                };
                code.call(family, function, &operands.map(line))
            }
            Value::Curve { is_gradient, curve, operands: [x, d_y] } => {
                let curve = curve.arguments();
                let own = numbers(code, &[curve.alpha, curve.beta].map(f32::to_bits));
                match is_gradient {
                    true => code.call("linked_slope", curve.activation, &[own, line(x), line(d_y)]),
                    false => code.call("linked_curve", curve.activation, &[own, line(x)]),
                }
            }
        }
    }

    pub fn flops(&self) -> usize {
        use kernel::{DIVIDE, MODULO, POWER, REMAINDER};
        match *self {
            // These loop over the bits.
            Self::Plain {
                function: DIVIDE | REMAINDER | MODULO | POWER,
                on_integers: true,
                ..
            } => 2000,
            Self::Plain { function: REMAINDER | MODULO | POWER, .. } => 400,
            Self::Plain { function: DIVIDE | kernel::COSINE.., .. } | Self::Curve { .. } => 80,
            _ => 4,
        }
    }

    pub fn is_integer(&self) -> bool {
        match *self {
            Self::Source { is_integer, .. } => is_integer,
            Self::Integer(_) => true,
            Self::Plain { function: kernel::CONVERT, on_integers, .. } => !on_integers,
            Self::Plain { function, on_integers, .. } => {
                let tests =
                    [kernel::EQUAL, kernel::LESS, kernel::LESS_OR_EQUAL, kernel::IS_NOT_ZERO];
                on_integers && !tests.contains(&function)
            }
            Self::Float(_) | Self::Curve { .. } => false,
        }
    }
}

/// The values that one is made of, in the kernel's order: the sources, and then the steps up to itself.
struct Cone {
    values: Vec<usize>,
    sources: usize,
}

impl Cone {
    fn fits(&self) -> bool {
        self.sources <= MOST_INPUTS && self.values.len() - self.sources <= MOST_STEPS
    }
}

impl Lowered {
    /// An input that overlaps `y` is the same view.
    pub fn record(mut self, rec: &mut Recorder, y: &Tensor) -> Result<()> {
        let mut whole = self.cone(self.result);
        if !whole.fits() {
            for &value in &whole.values[whole.sources..] {
                while !self.cone(value).fits() {
                    self.set_aside_an_operand(rec, value, y.shape())?;
                }
            }
            whole = self.cone(self.result);
        }
        self.dispatch(rec, &whole, y)
    }

    fn cone(&self, value: usize) -> Cone {
        let mut is_used = vec![false; value + 1];
        is_used[value] = true;
        for at in (0..=value).rev() {
            for &operand in if is_used[at] { self.values[at].operands() } else { &[] } {
                is_used[operand] = true;
            }
        }
        let is_step = |&at: &usize| !matches!(self.values[at], Value::Source { .. });
        let mut values = Vec::from_iter((0..=value).filter(|&at| is_used[at]));
        values.sort_by_key(is_step);
        Cone { sources: values.partition_point(|at| !is_step(at)), values }
    }

    /// Computes the longest operand of a value into scratch, which then stands for it.
    fn set_aside_an_operand(
        &mut self,
        rec: &mut Recorder,
        value: usize,
        shape: &[usize],
    ) -> Result<()> {
        let cones =
            self.values[value].operands().iter().map(|&operand| (operand, self.cone(operand)));
        let (operand, cone) =
            cones.max_by_key(|(_, cone)| cone.values.len()).expect("a lone value fits a dispatch");
        let is_integer = self.values[operand].is_integer();
        let scratch = rec.scratch(if is_integer { DType::I64 } else { DType::F32 }, shape)?;
        self.dispatch(rec, &cone, &scratch)?;
        self.values[operand] =
            Value::Source { source: Source::Tensor(self.tensors.len()), is_integer };
        self.tensors.push(scratch);
        Ok(())
    }

    fn sources(&self, cone: &Cone) -> impl Iterator<Item = (Source, bool)> {
        cone.values.iter().filter_map(|&at| match self.values[at] {
            Value::Source { source, is_integer } => Some((source, is_integer)),
            _ => None,
        })
    }

    fn tensor(&self, source: Source) -> Option<&Tensor> {
        if let Source::Tensor(number) = source { Some(&self.tensors[number]) } else { None }
    }

    /// For each element, at most.
    fn flops(&self, cone: &Cone) -> usize {
        cone.values.iter().map(|&at| self.values[at].flops()).sum()
    }

    fn dispatch(&self, rec: &mut Recorder, cone: &Cone, y: &Tensor) -> Result<()> {
        let read = self.sources(cone).filter_map(|(source, _)| self.tensor(source));
        let pieces =
            bindable_in_time(rec, &Vec::from_iter([y].into_iter().chain(read)), self.flops(cone))?;
        pieces.iter().try_for_each(|piece| self.launch(rec, cone, piece, &piece.of(y)?))
    }

    fn launch(&self, rec: &mut Recorder, cone: &Cone, piece: &Piece, y: &Tensor) -> Result<()> {
        let parts = self.sources(cone).map(|(source, _)| piece.of_optional(self.tensor(source)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let strides = Vec::from_iter(self.sources(cone).map(|(source, _)| match source {
            Source::Tensor(number) => Axes::from_slice(self.tensors[number].strides()),
            Source::Position(own) => {
                (0..y.shape().len()).map(|axis| (axis == own).into()).collect()
            }
        }));
        let views = [y.strides()].into_iter().chain(strides.iter().map(Axes::as_slice));
        let walk = Walk::new(y.shape(), &Vec::from_iter(views));

        let in_quads = |view, tensor: &Tensor| {
            tensor.dtype() != DType::I64 && walk.is_in_quads(view, tensor.layout.offset)
        };
        let wide = walk.has_quads()
            && in_quads(0, y)
            && !cone.values.iter().any(|&at| self.values[at].is_integer())
            && parts.iter().zip(1..).all(|(part, view)| {
                walk.repeats(view) || part.as_ref().is_none_or(|part| in_quads(view, part))
            });

        let (mut words, mut sources) = (Vec::new(), [0; MOST_INPUTS]);
        for (slot, (source, is_integer)) in self.sources(cone).enumerate() {
            sources[slot] = match source {
                Source::Tensor(number) => self.tensors[number].dtype().code(),
                Source::Position(axis) => {
                    words.push(piece.range(axis).start);
                    DType::U32.code() | kernel::IS_POSITION | (words.len() - 1) << 8
                }
            } | if is_integer { kernel::AS_INTEGER } else { 0 }
                | if wide && walk.repeats(slot + 1) { kernel::REPEATS } else { 0 };
        }
        let code = self.code(cone, &mut words);
        let kernel = kernel::Kernel {
            views: walk.arguments(words),
            x: std::array::from_fn(|slot| parts.get(slot)?.as_ref()),
            y,
            y_type: y.dtype().code(),
            result_is_integer: cone.values.last().is_some_and(|&at| self.values[at].is_integer()),
            inputs: cone.sources,
            sources,
            wide,
        };
        let grid = Grid::items(y.len(), kernel::THREADS * if wide { 4 } else { 1 });
        rec.launch_linked(kernel, &code, grid.at_least(y.len() * self.flops(cone)))
    }

    /// Its numbers are added to the kernel's own words.
    fn code(&self, cone: &Cone, words: &mut Vec<usize>) -> Code {
        let mut code = Code::default();
        code.section("linked_steps", 0);
        let sources = (0..cone.sources).map(|slot| code.call("linked_source", slot, &[]));
        let mut lines = Vec::from_iter(sources);
        let mut keep = |code: &mut Code, numbers: &[u32]| {
            words.extend(numbers.iter().map(|&number| number as usize));
            let high = code.vector([words.len() as u32 - 1; 4]);
            code.call("linked_words", words.len() - numbers.len(), &[high])
        };
        let place = |operand| cone.values.iter().take_while(|&&other| other != operand).count();
        for &at in &cone.values[cone.sources..] {
            lines.push(self.values[at].link(&mut code, |operand| lines[place(operand)], &mut keep));
        }
        code.call("linked_result", 0, &lines[lines.len() - 1..]);
        code
    }
}
