//! Computes on the host the primitives that shapes, indices and the packing of weights are made of.

use crate::ops::{IndexKind, Indexing, Reduction};

use super::{Checked, Function, Layout, Primitive, Value, axis_among, ensure};
use crate::graph::element::Number;
use crate::graph::{Array, ElementType};
use crate::limits;

/// So much work is done on the host even if the inputs are smaller.
const FEW: usize = 1 << 16;

/// When the host computes a node.
#[derive(PartialEq)]
pub enum Effort {
    /// Each time that it is built.
    Now,
    /// The first time, after which it is remembered.
    Once,
    /// Only if a shape or a rule needs it. The device is faster.
    OnDemand,
}

pub fn effort(inputs: &[Value], element_type: ElementType, shape: &[usize]) -> Effort {
    /// A digest takes as long as so many elements.
    const TRIFLE: usize = 64;
    const MOST_FLOATS: usize = 1 << 12;
    /// Indices that the host knows may turn out to be views.
    const MOST_INTEGERS: usize = 1 << 14;
    let work = inputs.iter().map(Value::len).fold(shape.iter().product(), usize::max);
    let mut types = inputs.iter().map(Value::element_type).chain([element_type]);
    match work {
        _ if inputs.iter().any(|input| input.array().is_none()) => Effort::OnDemand,
        // More floats than one may be a bias, whose copy on the device lasts only as long as the array does.
        ..=TRIFLE if work == 1 || !element_type.is_float() => Effort::Now,
        // The device has no f64.
        _ if types.any(|own| own == ElementType::F64) => Effort::Now,
        ..=MOST_FLOATS => Effort::Once,
        ..=MOST_INTEGERS if !element_type.is_float() => Effort::Now,
        _ => Effort::OnDemand,
    }
}

/// Nothing if an input is no constant, or the primitive is one for the device, or the result would be far
/// larger than its inputs. The device then computes it once. A result of 16-bit floats is held in f32.
pub fn fold(
    primitive: &Primitive,
    inputs: &[Value],
    element_type: ElementType,
    shape: &[usize],
) -> Checked<Option<Array>> {
    let Some(arrays) = inputs.iter().map(Value::array).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let (whole, lengths) = (Layout::row_major(shape), || arrays.iter().map(|array| array.len()));
    let work = inputs.iter().map(Value::len).fold(whole.len(), usize::max);
    // Doubling again and again would fill the host's memory before the limit on constants is seen.
    if work > FEW + 2 * lengths().sum::<usize>()
        || whole.len() > lengths().fold(limits::LIST, usize::max)
    {
        return Ok(None);
    }
    let is_wide = element_type.is_half() && !matches!(primitive, Primitive::Map(Function::Narrow));
    let held_as = if is_wide { ElementType::F32 } else { element_type };
    Ok(match *primitive {
        Primitive::Map(function) => mapped(function, inputs, held_as, shape),
        Primitive::Concat(axis) => Some(joined(inputs, axis, held_as, shape)?),
        Primitive::Reduce(kind, _) => Some(reduced(kind, &inputs[0], held_as, shape)),
        Primitive::Gather(indexing) => {
            let places = places(&inputs[0].layout, &inputs[1], indexing, shape)?;
            Some(Array::of(arrays[0].element_type(), shape, places.map(|at| arrays[0].get(at))))
        }
        Primitive::Scatter { indexing, adds } => Some(scattered(inputs, indexing, adds, held_as)?),
        _ => None,
    })
}

fn combined(function: Function, a: Number, b: Number) -> Number {
    function.on_host(&[a, b]).unwrap_or(b)
}

fn mapped(function: Function, inputs: &[Value], to: ElementType, shape: &[usize]) -> Option<Array> {
    let mut streams = Vec::from_iter(inputs.iter().map(Value::elements));
    let results = std::iter::from_fn(|| {
        let mut operands = [false.into(); 3];
        for (operand, stream) in operands.iter_mut().zip(&mut streams) {
            *operand = stream.next()?;
        }
        function.on_host(&operands[..inputs.len()])
    });
    Some(Array::of(to, shape, results)).filter(|array| array.len() == inputs[0].len())
}

fn joined(parts: &[Value], axis: usize, to: ElementType, shape: &[usize]) -> Checked<Array> {
    let dense = parts.iter().filter_map(|part| Some(part.array()?.viewed(&part.layout).cast(to)));
    let (dense, rows) = (Vec::from_iter(dense), shape[..axis].iter().product());
    let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * to.size());
    for row in 0..rows {
        for part in &dense {
            let length = part.bytes().len() / rows;
            bytes.extend_from_slice(&part.bytes()[row * length..][..length]);
        }
    }
    Ok(Array::over(to, shape.to_vec(), bytes.into())?)
}

/// Of an `x` that is not empty.
fn reduced(kind: Reduction, x: &Value, to: ElementType, shape: &[usize]) -> Array {
    let function = match kind {
        Reduction::Max => Function::Max,
        Reduction::Min => Function::Min,
        Reduction::Product => Function::Mul,
        _ => Function::Add,
    };
    let mut reduced_last = Vec::from_iter(0..x.rank());
    reduced_last.sort_by_key(|&axis| shape[axis] != x.shape()[axis]);
    let (lanes, count) = (x.permute(&reduced_last), x.len() / shape.iter().product::<usize>());
    let mut elements = lanes.elements();
    let totals = std::iter::from_fn(|| {
        let total = elements.by_ref().take(count).reduce(|a, b| combined(function, a, b))?;
        Some(if kind == Reduction::Mean {
            combined(Function::Div, total, count.into())
        } else {
            total
        })
    });
    Array::of(to, shape, totals)
}

fn scattered(inputs: &[Value], indexing: Indexing, adds: bool, to: ElementType) -> Checked<Array> {
    let (table, ids, updates) = (&inputs[0], &inputs[1], &inputs[2]);
    let (mut bytes, mut new) =
        (Array::of(to, table.shape(), table.elements()).bytes().to_vec(), Vec::new());
    let places = places(&Layout::row_major(table.shape()), ids, indexing, updates.shape())?;
    for (at, update) in places.zip(updates.elements()) {
        let old = &mut bytes[at * to.size()..][..to.size()];
        to.write(
            if adds { combined(Function::Add, to.read(old), update) } else { update },
            &mut new,
        );
        old.copy_from_slice(&new);
        new.clear();
    }
    Ok(Array::over(to, table.shape().to_vec(), bytes.into())?)
}

/// Where in a table each element lies that known ids name. Those elements have this shape.
pub fn places(
    table: &Layout,
    ids: &Value,
    Indexing { kind, from_end, .. }: Indexing,
    shape: &[usize],
) -> Checked<impl Iterator<Item = usize> + use<>> {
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
    };
    let mut moves = Vec::new();
    for entry in ids.integers()?.chunks(indexed.len()) {
        let mut sum = 0;
        for (&id, axis) in entry.iter().zip(indexed.clone()) {
            let extent = table.shape[axis] as i64;
            let least = if from_end { -extent } else { 0 };
            ensure!((least..extent).contains(&id), "has the index {id} for an axis of {extent}");
            sum += id.rem_euclid(extent) as isize * table.strides[axis];
        }
        moves.push(sum);
    }
    let entries = Layout::row_major(
        &ids.shape()[..ids.rank() - usize::from(matches!(kind, IndexKind::Coordinates(_)))],
    )
    .strides;
    let entries =
        [&zeros(first), &entries[..], &zeros(shape.len() - first - entries.len())].concat();
    let [starts, entries] = [(strides, table.start()), (entries.to_vec(), 0)]
        .map(|(strides, offset)| Layout::new(shape, &strides, offset).offsets());
    Ok(starts.zip(entries).map(move |(start, entry)| start.wrapping_add_signed(moves[entry])))
}
