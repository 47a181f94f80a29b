use anyhow::{Result, bail};
use vkseq::{DType, Recorder, ops};

use super::{Attributes, Operands};

pub fn matrix_recurrence(
    rec: &mut Recorder,
    case: &mut Operands,
    _: &mut Attributes,
) -> Result<()> {
    let (q, k, v) = (case.input("q")?, case.input("k")?, case.input("v")?);
    let [decay, beta, a, b, first, lengths, resets] =
        ["decay", "beta", "a", "b", "s0", "lengths", "resets"].map(|name| case.optional(name));
    let (&[.., key], &[batch, _, heads, value]) = (q.shape(), v.shape()) else {
        bail!("`q` and `v` have shapes {:?} and {:?}; expected four axes", q.shape(), v.shape());
    };
    let y = case.output("y", DType::F32, v.shape())?;
    let last = case.output("s_n", DType::F32, &[batch, heads, key, value])?;
    let options = ops::MatrixRecurrence::default()
        .decay(decay.as_ref())
        .beta(beta.as_ref())
        .a(a.as_ref())
        .b(b.as_ref())
        .first(first.as_ref())
        .lengths(lengths.as_ref())
        .resets(resets.as_ref())
        .precision(case.session.precision);
    ops::matrix_recurrence(rec, &q, &k, &v, &y, &options.last(&last))?;
    let Some(d_y) = case.optional("d_y") else { return Ok(()) };
    let (d_q, d_k, d_v) =
        (case.gradient("q", &q)?, case.gradient("k", &k)?, case.gradient("v", &v)?);
    let (d_decay, d_beta) = (case.gradient("decay", &decay)?, case.gradient("beta", &beta)?);
    let (d_a, d_b, d_first) =
        (case.gradient("a", &a)?, case.gradient("b", &b)?, case.gradient("s0", &first)?);
    let gradients = ops::MatrixGradients::default()
        .q(d_q.set())
        .k(d_k.set())
        .v(d_v.set())
        .decay(d_decay.set())
        .beta(d_beta.set())
        .a(d_a.set())
        .b(d_b.set())
        .first(d_first.set());
    let d_last = case.optional("d_s_n");
    Ok(ops::matrix_recurrence_backward(
        rec,
        [&q, &k, &v],
        &d_y,
        d_last.as_ref(),
        &gradients,
        &options,
    )?)
}
