use super::{Real, Traced};

/// `x weightᵀ + bias`, over the last axis of `x`.
pub fn linear(x: &Traced, weight: &Traced, bias: Option<&Traced>) -> Traced {
    let rank = x.shape.len() - 1;
    Traced::from_fn(&[&x.shape[..rank], &weight.shape[..1]].concat(), |index| {
        let (row, output) = index.split_at(rank);
        Real::dot(x.at(row), weight.at(output)) + bias.map_or(0.0.into(), |bias| bias[output])
    })
}

/// `a b`.
pub fn matmul(a: &Traced, b: &Traced) -> Traced {
    linear(a, &b.transposed(0, 1), None)
}
