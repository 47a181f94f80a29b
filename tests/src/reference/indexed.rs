//! Where ids and padding lead.

use vkseq::ops::{IndexKind, Pad, PadKind};

use crate::Array;

/// For each element that is gathered or scattered, its place among the values of the table. A negative id counts from the end.
pub fn places(table: &Array, ids: &Array, kind: IndexKind) -> Array<usize> {
    let (shape, rank) = (&table.shape, ids.shape.len());
    let from_end = |id: f64, axis: usize| (id as isize).rem_euclid(shape[axis] as isize) as usize;
    let own = |axis: isize| axis.rem_euclid(shape.len() as isize) as usize;
    match kind {
        IndexKind::Slices(axis) => {
            let axis = own(axis);
            Array::from_fn(&[&shape[..axis], &ids.shape, &shape[axis + 1..]].concat(), |at| {
                let id = from_end(ids[&at[axis..axis + rank]], axis);
                table.position(&[&at[..axis], &[id], &at[axis + rank..]].concat())
            })
        }
        IndexKind::Elements(axis) => Array::from_fn(&ids.shape, |at| {
            let mut index = at.to_vec();
            index[own(axis)] = from_end(ids[at], own(axis));
            table.position(&index)
        }),
        IndexKind::Coordinates(shared) => {
            let (leading, count) = (&ids.shape[..rank - 1], ids.shape[rank - 1]);
            Array::from_fn(&[leading, &shape[shared + count..]].concat(), |at| {
                let (entry, rest) = at.split_at(rank - 1);
                let named =
                    ids.at(entry).iter().zip(shared..).map(|(&id, axis)| from_end(id, axis));
                table.position(&[&entry[..shared], &Vec::from_iter(named), rest].concat())
            })
        }
        other => panic!("{other:?} has no reference"),
    }
}

/// As NumPy's `pad`.
pub fn pad(x: &Array, options: &Pad<'_>) -> Array {
    let sizes = [&vec![[0; 2]; x.shape.len() - options.sizes.len()], options.sizes].concat();
    let shape = Vec::from_iter(
        x.shape.iter().zip(&sizes).map(|(length, [before, after])| before + length + after),
    );
    Array::from_fn(&shape, |index| {
        let source = index.iter().zip(&x.shape).zip(&sizes).map(|((&at, &length), [before, _])| {
            let (mut at, last) = (at as isize - *before as isize, length as isize - 1);
            while !(0..=last).contains(&at) {
                at = match options.kind {
                    PadKind::Constant(value) => return Err(value),
                    PadKind::Wrap => at - at.signum() * (last + 1),
                    PadKind::Reflect if last > 0 => {
                        if at < 0 {
                            -at
                        } else {
                            2 * last - at
                        }
                    }
                    _ => at.clamp(0, last),
                };
            }
            Ok(at as usize)
        });
        source.collect::<Result<Vec<_>, _>>().map_or_else(|value| value, |source| x[&source])
    })
}
