//! Computes on the host the primitives that shapes, indices and the packing of weights are made of.

use vkseq::ops::{IndexKind, Reduction};

use super::{Function, Layout, Primitive, Value, axis_among};
use crate::element::Number;
use crate::error::Checked;
use crate::{Array, ElementType};

/// So much work is done on the host even if the inputs are smaller.
const FEW: usize = 1 << 16;

/// Nothing if an input is no constant, or the primitive is one for the device, or the result would be far
/// larger than its inputs. The device then computes it once.
pub fn fold(
    primitive: &Primitive,
    inputs: &[Value],
    element_type: ElementType,
    shape: &[usize],
) -> Checked<Option<Array>> {
    let Some(arrays) = inputs.iter().map(Value::array).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let (whole, held) =
        (Layout::dense(shape), arrays.iter().map(|array| array.len()).sum::<usize>());
    if inputs.iter().map(Value::len).chain([whole.len()]).any(|work| work > FEW + 2 * held) {
        return Ok(None);
    }
    let elements = |number: usize| {
        inputs[number].layout.offsets().map({
            let array = arrays[number];
            |at| array.get(at)
        })
    };
    let combined = |function: Function, a, b| function.on_host(&[a, b]).unwrap_or(b);
    let mut numbers = Vec::new();
    match *primitive {
        Primitive::Map(function) => {
            let mut streams = Vec::from_iter((0..inputs.len()).map(elements));
            for _ in 0..whole.len() {
                let operands: [_; 3] = std::array::from_fn(|at| {
                    streams.get_mut(at).and_then(Iterator::next).unwrap_or(false.into())
                });
                let Some(number) = function.on_host(&operands[..inputs.len()]) else {
                    return Ok(None);
                };
                numbers.push(number);
            }
        }
        Primitive::Concat(axis) => {
            let (mut streams, rows) =
                (Vec::from_iter((0..inputs.len()).map(elements)), shape[..axis].iter().product());
            for _ in 0..rows {
                streams
                    .iter_mut()
                    .zip(inputs)
                    .for_each(|(stream, part)| numbers.extend(stream.take(part.len() / rows)));
            }
        }
        Primitive::Reduce(kind @ (Reduction::Sum | Reduction::Product), _)
            if inputs[0].len() == 0 =>
        {
            numbers.resize(whole.len(), (kind == Reduction::Product).into());
        }
        Primitive::Reduce(kind, _) if inputs[0].len() > 0 => {
            let function = match kind {
                Reduction::Max => Function::Max,
                Reduction::Min => Function::Min,
                Reduction::Product => Function::Mul,
                _ => Function::Add,
            };
            let mut totals = vec![None; whole.len()];
            for (at, number) in
                whole.broadcast(inputs[0].shape()).iter().flat_map(Layout::offsets).zip(elements(0))
            {
                totals[at] =
                    Some(totals[at].map_or(number, |total| combined(function, total, number)));
            }
            let count = if kind == Reduction::Mean { inputs[0].len() / whole.len() } else { 1 };
            numbers.extend(
                totals
                    .into_iter()
                    .flatten()
                    .map(|total| combined(Function::Div, total, Number::Integer(count as i64))),
            );
        }
        Primitive::Gather(kind) => numbers.extend(
            places(&inputs[0].layout, &inputs[1], kind, shape)?
                .into_iter()
                .map(|at| arrays[0].get(at)),
        ),
        Primitive::Scatter { kind, adds } => {
            numbers.extend(elements(0));
            for (at, update) in
                places(&whole, &inputs[1], kind, inputs[2].shape())?.into_iter().zip(elements(2))
            {
                numbers[at] =
                    if adds { combined(Function::Add, numbers[at], update) } else { update };
            }
        }
        _ => return Ok(None),
    }
    Ok(Some(Array::of(element_type, shape, numbers)))
}

/// Where in a table each element lies that known ids name. Those elements have this shape.
pub fn places(
    table: &Layout,
    ids: &Value,
    kind: IndexKind,
    shape: &[usize],
) -> Checked<Vec<usize>> {
    let (rank, zeros) = (table.shape.len(), |count| vec![0; count]);
    // The axes that ids give the indices of; how the other indices move through the table; and where the ids' axes are.
    let (indexed, strides, first) = match kind {
        IndexKind::Elements(axis) | IndexKind::Slices(axis) => {
            let axis = axis_among(axis as i64, rank)?;
            let is_slices = matches!(kind, IndexKind::Slices(_));
            let among = zeros(if is_slices { ids.rank() } else { 1 });
            (
                axis..axis + 1,
                [&table.strides[..axis], &among, &table.strides[axis + 1..]].concat(),
                if is_slices { axis } else { 0 },
            )
        }
        IndexKind::Coordinates(shared) => {
            let end = shared + ids.shape()[ids.rank() - 1];
            (
                shared..end,
                [&table.strides[..shared], &zeros(ids.rank() - 1 - shared), &table.strides[end..]]
                    .concat(),
                0,
            )
        }
        other => bail!("{other:?} is not known to the host"),
    };
    let mut moves = Vec::new();
    for entry in ids.integers()?.chunks(indexed.len()) {
        let mut sum = 0;
        for (&id, axis) in entry.iter().zip(indexed.clone()) {
            let extent = table.shape[axis] as i64;
            ensure!((-extent..extent).contains(&id), "has the index {id} for an axis of {extent}");
            sum += id.rem_euclid(extent) as isize * table.strides[axis];
        }
        moves.push(sum);
    }
    let entries = Layout::dense(
        &ids.shape()[..ids.rank() - usize::from(matches!(kind, IndexKind::Coordinates(_)))],
    )
    .strides;
    let entries =
        [&zeros(first), &entries[..], &zeros(shape.len() - first - entries.len())].concat();
    let [starts, entries] = [(strides, table.offset), (entries, 0)]
        .map(|(strides, offset)| Layout::new(shape.to_vec(), strides, offset).offsets());
    Ok(starts.zip(entries).map(|(start, entry)| start.wrapping_add_signed(moves[entry])).collect())
}
