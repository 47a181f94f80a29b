//! Losses.

use super::indexing::as_ids;
use super::{Operand, Value, about, as_floats, floats, integers, shaped};
use crate::graph::ElementType::F32;
use crate::graph::ir::{self, Checked, Function, Node, Primitive, bail, ensure};
use crate::ops::{Activation, CrossEntropy, Reduction, Scalar};

impl<'g> Value<'g> {
    /// The mean of `-log softmax(self)[target]`. Classes are on the last axis, and `targets` has the others. Targets of -100 are left out.
    #[track_caller]
    pub fn cross_entropy(self, targets: impl Operand<'g>) -> Self {
        self.cross_entropy_with(targets, CrossEntropy::default())
    }

    /// With another `ignore_id`, or with `label_smoothing`.
    #[track_caller]
    pub fn cross_entropy_with(
        self,
        targets: impl Operand<'g>,
        options: CrossEntropy<'static>,
    ) -> Self {
        self.with("cross_entropy", targets, |logits, targets| {
            ensure!(
                matches!(options.d_loss, Scalar::Constant(1.0)),
                "`d_loss` is given; multiply the loss instead"
            );
            let [leading @ .., _] = floats("logits", logits)?.shape() else {
                bail!("`logits` has no axes; expected classes")
            };
            let targets = as_ids(shaped("targets", integers("targets", targets)?, leading)?)?;
            Ok(with_gradient(Primitive::CrossEntropy(options), logits, vec![targets], &[]))
        })
    }

    /// As [`ops::ctc`](crate::ops::ctc()): the loss of each row, from logits of `[steps, batch, classes]` and targets of `[batch, labels]`.
    #[track_caller]
    pub fn ctc_loss(
        self,
        targets: impl Operand<'g>,
        lengths: impl Operand<'g>,
        target_lengths: impl Operand<'g>,
        blank: usize,
    ) -> Self {
        self.with("ctc_loss", targets, |logits, targets| {
            let [_, batch, _] = floats("logits", logits)?.sizes("logits")?;
            let [_, labels] = targets.sizes("targets")?;
            let given = [
                ("targets", targets.clone(), &[batch, labels][..]),
                ("lengths", lengths.resolve(self.graph)?, &[batch]),
                ("target_lengths", target_lengths.resolve(self.graph)?, &[batch]),
            ];
            let ids = given
                .iter()
                .map(|(name, ids, shape)| as_ids(shaped(name, integers(name, ids)?, shape)?));
            Ok(with_gradient(
                Primitive::Ctc { blank },
                logits,
                ids.collect::<Checked<_>>()?,
                &[batch],
            ))
        })
    }

    /// The mean of `(self - target)²`.
    #[track_caller]
    pub fn mse_loss(self, target: impl Operand<'g>) -> Self {
        self.masked_mse_loss(target, 1.0)
    }

    /// A mean in which each element has the weight of `mask`, which broadcasts. Where that is zero, even NaN reaches nothing.
    #[track_caller]
    pub fn masked_mse_loss(self, target: impl Operand<'g>, mask: impl Operand<'g>) -> Self {
        self.mean_loss("mse_loss", target, mask, |x, target| {
            let error = x.sub(target)?;
            error.mul(&error)
        })
    }

    /// The mean binary cross-entropy, from logits.
    #[track_caller]
    pub fn bce_with_logits(self, target: impl Operand<'g>) -> Self {
        self.masked_bce_with_logits(target, 1.0)
    }

    /// With a mask, as [`masked_mse_loss`](Self::masked_mse_loss) has.
    #[track_caller]
    pub fn masked_bce_with_logits(self, target: impl Operand<'g>, mask: impl Operand<'g>) -> Self {
        self.mean_loss("bce_with_logits", target, mask, |logit, yes| {
            // Each class has a term of its own, so that a confident answer keeps its digits.
            let if_no =
                logit.activate(Activation::Softplus)?.mul(&yes.apply(Function::Neg)?.add(1.0)?)?;
            logit.apply(Function::Neg)?.activate(Activation::Softplus)?.mul(yes)?.add(&if_no)
        })
    }

    #[track_caller]
    fn mean_loss(
        self,
        operator: &str,
        target: impl Operand<'g>,
        mask: impl Operand<'g>,
        term: impl FnOnce(&ir::Value, &ir::Value) -> Checked<ir::Value>,
    ) -> Self {
        self.with(operator, target, |x, target| {
            let target = as_floats(shaped("target", target, x.shape())?)?;
            let x = floats("x", x)?.cast(F32)?;
            let weights = about("mask", mask.resolve(self.graph)?.cast(F32)?.broadcast(x.shape()))?;
            let all = &Vec::from_iter(0..x.rank());
            if weights.is_all(1.0) {
                return term(&x, &target)?.reduce(Reduction::Mean, all)?.reshape(&[]);
            }
            let terms =
                term(&weights.select(&x, 0.0)?, &weights.select(&target, 0.0)?)?.mul(&weights)?;
            terms
                .reduce(Reduction::Sum, all)?
                .div(&weights.reduce(Reduction::Sum, all)?)?
                .reshape(&[])
        })
    }
}

/// The loss of a primitive whose second result is the gradient of the logits.
fn with_gradient(
    primitive: Primitive,
    logits: &ir::Value,
    ids: Vec<ir::Value>,
    shape: &[usize],
) -> ir::Value {
    let inputs = [vec![logits.clone(), ir::Value::absent()], ids].concat();
    Node::values(primitive, inputs, F32, &[shape, logits.shape()]).remove(0)
}
