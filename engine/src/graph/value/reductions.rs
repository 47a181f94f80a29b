//! Reductions, rankings and scans.

use std::ops::RangeFull;

use super::{Operand, Value, about, as_floats, checked_axis, floats};
use crate::graph::ElementType;
use crate::graph::ir::{self, Checked, Primitive, ensure};
use crate::ops::{Extreme, IndexKind, Indexing, Reduction, Scan, Softmax};

/// One axis, an array of them, or `..` for all.
pub trait Axes {
    #[doc(hidden)]
    fn listed(self, rank: usize) -> Vec<isize>;
}

impl Axes for isize {
    fn listed(self, _: usize) -> Vec<isize> {
        vec![self]
    }
}

impl<const N: usize> Axes for [isize; N] {
    fn listed(self, _: usize) -> Vec<isize> {
        self.into()
    }
}

impl Axes for &[isize] {
    fn listed(self, _: usize) -> Vec<isize> {
        self.into()
    }
}

impl Axes for RangeFull {
    fn listed(self, rank: usize) -> Vec<isize> {
        (0..rank as isize).collect()
    }
}

pub(super) fn checked_axes(x: &ir::Value, axes: impl Axes) -> Checked<Vec<usize>> {
    let given = axes.listed(x.rank());
    let mut axes = given.iter().map(|&axis| checked_axis(x, axis)).collect::<Checked<Vec<_>>>()?;
    axes.sort_unstable();
    ensure!(
        axes.windows(2).all(|pair| pair[0] != pair[1]),
        "`axes` is {given:?}, which names an axis twice"
    );
    Ok(axes)
}

/// Integers are summed and multiplied in 64 bits.
fn widened(x: &ir::Value) -> Checked<ir::Value> {
    if x.element_type().is_float() { Ok(x.clone()) } else { x.cast(ElementType::I64) }
}

fn variance(x: &ir::Value, axes: &[usize]) -> Checked<ir::Value> {
    let [mean, biased] = as_floats(x)?.moments(axes)?;
    let count = (x.len() / mean.len().max(1)) as f64;
    biased.mul(count / (count - 1.0))
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $method:ident, $keeping:ident = |$x:ident, $axes:ident| $reduce:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, axes: impl Axes) -> Self {
            self.then(stringify!($method), |$x| {
                let $axes = &checked_axes($x, axes)?;
                $reduce?.without_axes($axes)
            })
        }

        #[doc = concat!("Like [`", stringify!($method), "`](Self::", stringify!($method), "), but the axes stay, as 1.")]
        #[track_caller]
        pub fn $keeping(self, axes: impl Axes) -> Self {
            self.then(stringify!($keeping), |$x| {
                let $axes = &checked_axes($x, axes)?;
                $reduce
            })
        }
    )*};
}

impl<'g> Value<'g> {
    reductions! {
        /// The sum.
        sum, sum_keepdim = |x, axes| widened(x)?.reduce(Reduction::Sum, axes);
        /// The mean.
        mean, mean_keepdim = |x, axes| as_floats(x)?.reduce(Reduction::Mean, axes);
        /// The largest. Equals share the gradient.
        amax, amax_keepdim = |x, axes| x.reduce(Reduction::Max, axes);
        /// The smallest.
        amin, amin_keepdim = |x, axes| x.reduce(Reduction::Min, axes);
        /// The product.
        prod, prod_keepdim = |x, axes| widened(x)?.reduce(Reduction::Product, axes);
        /// The unbiased variance.
        var, var_keepdim = |x, axes| variance(x, axes);
        /// The Euclidean length. At zero its gradient is zero.
        norm, norm_keepdim = |x, axes| as_floats(x)?.length(axes);
        /// `log(sum(exp(x)))`, which does not overflow.
        logsumexp, logsumexp_keepdim = |x, axes| as_floats(x)?.log_sum_exp(axes);
    }

    /// The place of the first largest along an axis, as i64.
    #[track_caller]
    pub fn argmax(self, axis: isize) -> Self {
        self.then("argmax", |x| place_of_best(x, axis, false))
    }

    /// The place of the first smallest.
    #[track_caller]
    pub fn argmin(self, axis: isize) -> Self {
        self.then("argmin", |x| place_of_best(x, axis, true))
    }

    /// The `k` largest along an axis in order, and their places.
    #[track_caller]
    pub fn topk(self, k: usize, axis: isize) -> [Self; 2] {
        self.graph.several("topk", || {
            let x = self.resolve(self.graph)?;
            let axis = checked_axis(&x, axis)? as isize;
            let places = about("k", x.ranked(k, Extreme::largest(axis)))?;
            Ok(vec![x.gather(&places, Indexing::new(IndexKind::Elements(axis)))?, places])
        })
    }

    /// Along an axis.
    #[track_caller]
    pub fn softmax(self, axis: isize) -> Self {
        self.along("softmax", axis, |axis| Primitive::Softmax(Softmax::default().axis(axis)))
    }

    /// Along an axis.
    #[track_caller]
    pub fn log_softmax(self, axis: isize) -> Self {
        self.along("log_softmax", axis, |axis| {
            Primitive::Softmax(Softmax::default().axis(axis).log(true))
        })
    }

    /// The cumulative sum of floats.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        self.along("cumsum", axis, |axis| Primitive::Scan(Scan::sum(axis)))
    }

    /// The cumulative product of floats.
    #[track_caller]
    pub fn cumprod(self, axis: isize) -> Self {
        self.along("cumprod", axis, |axis| Primitive::Scan(Scan::product(axis)))
    }

    #[track_caller]
    fn along(
        self,
        operator: &str,
        axis: isize,
        primitive: impl FnOnce(isize) -> Primitive,
    ) -> Self {
        self.then(operator, |x| {
            floats("x", x)?.through(primitive(checked_axis(x, axis)? as isize), &[], x.shape())
        })
    }

    /// `y[t] = factors[t] y[t - 1] + self[t]` along an axis, from a `first` state or from zeros, as a parallel scan.
    #[track_caller]
    pub fn linear_recurrence(
        self,
        factors: impl Operand<'g>,
        first: impl Into<Option<Self>>,
        axis: isize,
    ) -> Self {
        self.with("linear_recurrence", factors, |terms, factors| {
            let axis = checked_axis(floats("x", terms)?, axis)?;
            let state = [&terms.shape()[..axis], &terms.shape()[axis + 1..]].concat();
            let first = match first.into() {
                Some(first) => {
                    about("first", as_floats(&first.resolve(self.graph)?)?.broadcast(&state))?
                }
                None => ir::Value::absent(),
            };
            let factors = about("factors", as_floats(factors)?.broadcast(terms.shape()))?;
            let inputs = vec![factors, terms.clone(), first];
            ir::Value::new(
                Primitive::LinearRecurrence(axis),
                inputs,
                terms.element_type(),
                terms.shape(),
            )
        })
    }
}

fn place_of_best(x: &ir::Value, axis: isize, smallest: bool) -> Checked<ir::Value> {
    let axis = checked_axis(x, axis)?;
    x.ranked(1, Extreme::largest(axis as isize).smallest(smallest))?.without_axes(&[axis])
}
