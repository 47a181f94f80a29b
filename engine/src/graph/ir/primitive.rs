//! What a node can do.

use std::sync::Arc;

use super::{Function, LayerInputs, Loop};
use crate::graph::{Array, CustomOperation};
use crate::ops::{self, Expression, Indexing, PadKind, Precision, Random, Reduction};

/// A node has all the inputs that its primitive lists. A bias that is left out is zeros, and any other is `Absent`.
#[derive(Clone, Debug)]
pub enum Primitive {
    /// One of the graph's, by its place among them. A parameter is one too.
    Input(usize),
    /// Its array may hold 16-bit floats in f32.
    Constant(Array),
    Absent,
    /// Of inputs that all have the result's shape, as is the next.
    Map(Function),
    Formula(Expression),
    Concat(usize),
    Pad(PadKind, Vec<[usize; 2]>),
    /// Of `x`, a weight and a bias, as are the next two. None has an activation.
    Linear(ops::Linear<'static>),
    Conv(ops::Conv<'static>),
    /// Over so many of the last axes.
    Norm {
        axes: usize,
        eps: f32,
        centres: bool,
    },
    Matmul,
    /// Of the queries, the keys, the values and a mask. A graph with gradients has it written out.
    Attention(ops::Attention<'static>),
    Pool(ops::Pool),
    /// The axes stay, as 1.
    Reduce(Reduction, Vec<isize>),
    Softmax(ops::Softmax),
    Scan(ops::Scan),
    /// Of the factors, the terms and the first state, along this axis.
    LinearRecurrence(usize),
    /// Of its `MatrixInputs`. It gives `y`, the last state, and the state after every step.
    MatrixRecurrence(Precision),
    /// The places of the best few.
    Rank(ops::Extreme),
    /// Of a table and ids.
    Gather(Indexing),
    /// Of a table, ids and updates.
    Scatter {
        indexing: Indexing,
        adds: bool,
    },
    Dft(ops::Dft),
    /// A whole stack, of its `LayerInputs`. It gives the outputs, the last hidden and cell states, and last a
    /// stand-in for what it saves, which it does only if that is read.
    Recurrence(ops::Recurrent<'static>),
    /// Of `x` and the counter.
    Dropout(f32, Random<'static>),
    /// Of the counter.
    Noise(Random<'static>),
    Loop(Arc<Loop>),
    /// What `cells` makes of a loop with a product, and of one with none, once gradients have been derived.
    Cell(Arc<ops::PlannedCell>),
    FormulaScan(Arc<ops::FormulaScan>),
    /// Of the logits, the gradient of the loss and the targets. It gives the loss and the gradient of the logits.
    CrossEntropy(ops::CrossEntropy<'static>),
    /// Likewise, with the lengths of the rows and of their targets too.
    Ctc {
        blank: usize,
    },
    Custom(Arc<dyn CustomOperation>),
    /// The backward kernels of a primitive: of its inputs, then its results, and then their gradients. It gives the
    /// gradient of each input.
    Backward(Box<Self>),

    // The passes replace these before a plan is made.
    /// Of so many values, then their gradients, and then inputs of the graph. It gives the gradients of those.
    Gradients(usize),
    /// Its first input, whose gradient passes only where the second is true.
    Detach,
    /// Its first input in a graph that trains, and else its second.
    InTraining,
}

impl Primitive {
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Formula(_))
    }

    /// Whether it multiplies the input at this place as a matrix.
    pub fn multiplies(&self, place: usize) -> bool {
        match self {
            Self::Linear(_) | Self::Conv(_) | Self::Matmul => place < 2,
            Self::Attention(_) | Self::MatrixRecurrence(_) => place < 3,
            Self::Recurrence(_) => LayerInputs::<()>::is_multiplied(place),
            _ => false,
        }
    }

    /// That of its products, in a graph that has this one.
    pub fn precision(&self, of_graph: Precision) -> Precision {
        match self {
            _ if of_graph == Precision::F16 => of_graph,
            Self::Linear(options) => options.precision,
            Self::Conv(options) => options.precision,
            Self::Attention(options) => options.precision,
            Self::Recurrence(options) => options.precision,
            Self::MatrixRecurrence(precision) => *precision,
            Self::Backward(forward) => forward.precision(of_graph),
            _ => of_graph,
        }
    }

    /// Whether each element of its result is one of an input's, if they are of its type.
    pub fn only_moves(&self) -> bool {
        matches!(
            self,
            Self::Map(Function::Cast | Function::Select)
                | Self::Detach
                | Self::Concat(_)
                | Self::Pad(..)
                | Self::Gather(_)
                | Self::Scatter { adds: false, .. }
        )
    }

    /// The result that its kernel can write over its first input.
    pub fn result_in_place(&self) -> Option<usize> {
        match self {
            Self::Dropout(..) => Some(0),
            Self::CrossEntropy(_) => Some(1),
            _ => None,
        }
    }
}
