use crate::Array;

/// Of `[batch, heads, rows, width]`. `bias` is added to the score at `[batch, head, query, key]`, and a query that sees no key gets zeros.
pub fn attention([q, k, v]: [&Array; 3], scale: f64, bias: impl Fn(&[usize]) -> f64) -> Array {
    let (keys, width) = (k.shape[2], v.shape[3]);
    let rows = q.shape[..3].iter().product();
    let values = (0..rows).flat_map(|row| {
        let [item, head, query] =
            [row / q.shape[2] / q.shape[1], row / q.shape[2] % q.shape[1], row % q.shape[2]];
        let key_head = head / (q.shape[1] / k.shape[1]);
        let scores = Vec::from_iter((0..keys).map(|key| {
            let pairs = q.at(&[item, head, query]).iter().zip(k.at(&[item, key_head, key]));
            scale * pairs.map(|(a, b)| a * b).sum::<f64>() + bias(&[item, head, query, key])
        }));
        let largest = scores.iter().copied().fold(f64::MIN, f64::max);
        let weights = Vec::from_iter(scores.iter().map(|score| (score - largest).exp()));
        let total: f64 = weights.iter().sum();
        (0..width).map(move |column| {
            let terms = weights
                .iter()
                .enumerate()
                .map(|(key, weight)| weight * v.at(&[item, key_head, key])[column]);
            if total == 0.0 { 0.0 } else { terms.sum::<f64>() / total }
        })
    });
    Array::new(&[&q.shape[..3], &[width]].concat(), values)
}
