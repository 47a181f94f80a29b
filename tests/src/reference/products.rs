use super::{Real, Traced};

/// `x weightᵀ + bias`, over the last axis of `x`.
pub fn linear(x: &Traced, weight: &Traced, bias: Option<&Traced>) -> Traced {
    let rank = x.shape.len() - 1;
    Traced::from_fn(&[&x.shape[..rank], &weight.shape[..1]].concat(), |index| {
        let (row, output) = index.split_at(rank);
        Real::dot(x.at(row), weight.at(output)) + bias.map_or(0.0.into(), |bias| bias[output])
    })
}

/// `a b`, over the last two axes. Those before them broadcast.
pub fn matmul(a: &Traced, b: &Traced) -> Traced {
    let rank = a.shape.len().max(b.shape.len());
    let [a, b] = [a, b]
        .map(|own| own.reshaped(&[&vec![1; rank - own.shape.len()], &own.shape[..]].concat()));
    let (b, batch) = (b.transposed(rank - 2, rank - 1), rank - 2);
    let mut shape = Vec::from_iter(
        (0..batch).map(|axis| if a.shape[axis] == 1 { b.shape[axis] } else { a.shape[axis] }),
    );
    shape.extend([a.shape[batch], b.shape[batch]]);
    Traced::from_fn(&shape, |index| {
        let line = |own: &Traced, last: usize| {
            Vec::from_iter((0..batch).map(|axis| index[axis] % own.shape[axis]).chain([last]))
        };
        Real::dot(a.at(&line(&a, index[batch])), b.at(&line(&b, index[batch + 1])))
    })
}
