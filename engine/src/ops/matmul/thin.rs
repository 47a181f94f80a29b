//! Records a product with a few rows or a few columns, which only has to read its weights once.

use vkseq_shaders::matmul::thin;

use super::{Product, TRANSPOSED, in_vectors, runs_along_k};
use crate::ops::Epilogue;
use crate::ops::elementwise::epilogue::{Linked, Quads};
use crate::record::Grid;
use crate::{Architecture, Recorder, Result};

/// Past this a tile reads less, since a lane group reads all rows for each column.
pub(crate) const MOST_ROWS: usize = 8;
/// Past this the inner axis is better split among workgroups.
const MOST_DEPTH: usize = 1 << 15;
/// Weights that are no more may be read across their memory.
const FEW_WEIGHTS: usize = 1 << 15;

/// Says whether it has recorded the product.
pub(super) fn record(
    rec: &mut Recorder,
    product: &Product<'_>,
    epilogue: &Epilogue,
) -> Result<bool> {
    let (mut a, mut b) = (product.a.clone(), product.b.transpose(0, 1)?);
    let is_transposed = b.shape()[0] < a.shape()[0];
    if is_transposed {
        (a, b) = (b, a);
    }
    let ([m, k], n) = (a.sizes(), b.shape()[0]);
    let is_readable = runs_along_k(&b) || b.len() <= FEW_WEIGHTS;
    let fits = [&a, &b].into_iter().chain(epilogue.tensors()).all(|matrix| rec.can_bind(matrix));
    if m > MOST_ROWS
        || k > MOST_DEPTH
        || !fits
        || !(is_readable || b.is_frozen() && super::halves::fits(rec, &b))
    {
        return Ok(false);
    }
    let oriented = if is_transposed { &epilogue.with_axes(&TRANSPOSED) } else { epilogue };
    let Some(linked) = Linked::of_matrices(rec, None, (oriented, Quads::Scattered)) else {
        return product.record_before(rec, epilogue).map(|()| true);
    };
    if b.is_frozen() && !runs_along_k(&b) {
        b = in_vectors(rec, &b, b.dtype())?.slice(1, ..k)?;
    }
    let (device, quads) = (rec.capabilities(), k.div_ceil(4).max(1));
    let Architecture { largest_lane_group, loads_in_flight, .. } = device.architecture;
    let (threads, in_flight) =
        (largest_lane_group.max(64), loads_in_flight.div_ceil(if m <= 2 { 1 } else { 2 }));
    // A thread loads all its weights at once where it can. A subgroup adds up with no barrier.
    let lane_group = quads
        .div_ceil(in_flight)
        .max(quads.min(32))
        .next_power_of_two()
        .clamp(MOST_ROWS, largest_lane_group);
    let kernel = thin::Kernel {
        a: &a,
        a_type: a.dtype().code(),
        a_strides: [a.strides()[0], a.strides()[1]],
        b: &b,
        b_type: b.dtype().code(),
        b_strides: [b.strides()[0], b.strides()[1]],
        epilogue: linked.arguments(),
        halves: linked.has_halves(),
        wide: a.is_aligned_to(4) && b.is_aligned_to(4),
        m,
        n,
        k,
        rows: m.next_power_of_two(),
        in_flight: quads.div_ceil(lane_group).next_power_of_two().min(in_flight),
        threads,
        lane_group,
        subgroups: device.subgroup_size.is_some(),
        lanes: device.subgroup_size.unwrap_or(1),
    };
    rec.launch_linked(kernel, &linked.code, Grid::items(n, threads / lane_group)).map(|()| true)
}
