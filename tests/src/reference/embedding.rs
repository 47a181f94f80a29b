use super::{Real, Traced};
use crate::Array;

/// The rows that the first `live` ids name. Other ids, and bad ones, give zeros.
pub fn lookup(table: &Traced, ids: &Array, live: usize) -> Traced {
    let rank = ids.shape.len();
    Traced::from_fn(&[&ids.shape[..], &table.shape[1..]].concat(), |index| {
        let (position, id) = (ids.position(&index[..rank]), ids[&index[..rank]]);
        let is_used = position < live && (0.0..table.shape[0] as f64).contains(&id);
        if is_used { table[&[id as usize, index[rank]]] } else { 0.0.into() }
    })
}

/// The sum or mean of looked-up `rows` that are members of each bag, each times its scale.
pub fn bags(
    rows: &Traced,
    offsets: &Array,
    scales: &Array,
    is_member: &[bool],
    mean: bool,
) -> Traced {
    let offset = |bag: usize| offsets.values.get(bag).map_or(rows.shape[0], |&at| at as usize);
    Traced::from_fn(&[offsets.shape[0], rows.shape[1]], |index| {
        let members = (offset(index[0])..offset(index[0] + 1)).filter(|&at| is_member[at]);
        let divisor = if mean { members.clone().count().max(1) } else { 1 };
        members.map(|at| rows[&[at, index[1]]] * scales.values[at]).sum::<Real>() / divisor as f64
    })
}
