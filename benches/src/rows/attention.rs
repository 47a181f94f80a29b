use anyhow::Result;
use ndarray::{Array4, s};
use vkseq::ops::{self, Attention};

use crate::data::{Data, Expected};
use crate::measure::Work;
use crate::name::Name;

/// `t` queries against `k` keys, or as many, in `n` heads of width `d`.
pub fn heads(data: &mut Data, name: &Name) -> Result<Work> {
    /// A prime, so that the queries that are checked fall everywhere in the tiles.
    const CHECKED_EVERY: usize = 31;
    let (batch, heads, queries, width) =
        (name.size("b")?, name.size("n")?, name.size("t")?, name.size("d")?);
    let (keys, causal) = (name.optional("k").unwrap_or(queries), name.has("causal"));
    let [q, k, v] =
        [queries, keys, keys].map(|rows| data.uniform([batch, heads, rows, width], 2.0));
    let mut want = Array4::zeros([batch, heads, queries.div_ceil(CHECKED_EVERY), width]);
    for (item, head, row) in ndarray::indices((batch, heads, want.dim().2)) {
        let query = row * CHECKED_EVERY;
        let seen = s![item, head, ..if causal { keys.min(query + 1) } else { keys }, ..];
        let weights =
            (k.slice(seen).dot(&q.slice(s![item, head, query, ..])) / (width as f64).sqrt()).exp();
        want.slice_mut(s![item, head, row, ..])
            .assign(&(weights.dot(&v.slice(seen)) / weights.sum()));
    }
    let y = data.output(q.shape())?;
    let expected = Expected::new("y", &y.step(2, CHECKED_EVERY)?, want.view(), data.tolerance());
    let (q, k, v) = (data.upload(&q)?, data.upload(&k)?, data.upload(&v)?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::attention(rec, &q, &k, &v, &y, &Attention::default().causal(causal))
    }))
}
