//! Rows of a table by id: lookups, bags, their gradient and the fused update.

mod gradient;
mod ids;
mod lookup;

use crate::error::within_limit;
use crate::kernel::copy::Write;
use crate::kernel::operation::is_wide;
use crate::kernel::pieces::{Piece, halved};
use crate::kernel::{Operation, operation};
use crate::ops::{Gradient, Scalar, fill};
use crate::record::flops_per_dispatch;
use crate::{DType, Recorder, Result, Tensor, limits};
use ids::Ids;

/// What the read of an element of a row counts as, since a bag binds far less than it reads.
const FLOPS_PER_ELEMENT: usize = 40;

/// The options of [`embedding`], its gradient and its fused update.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Embedding<'a> {
    /// One integer on the device: how many of the ids are live. Later ids are never read, and give
    /// rows of zeros.
    pub count: Option<&'a Tensor>,
    /// Reduces the rows of each bag to one.
    pub bags: Option<Bags<'a>>,
    /// An id whose row gets no gradient. It is still looked up, but bags [leave it out](Bags::skip_padding).
    pub padding_id: Option<usize>,
}

setters!(Embedding<'a> { ; count: Option<&'a Tensor>, bags: Option<Bags<'a>>, padding_id: Option<usize> });

/// Consecutive ids whose rows are reduced to one. An empty bag gives zeros.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Bags<'a> {
    /// Where each bag starts among the ids. It ends where the next one starts.
    pub offsets: &'a Tensor,
    /// Takes the mean instead of the sum.
    pub mean: bool,
    /// A factor for each id, for sums only.
    pub scales: Option<&'a Tensor>,
    /// Leaves [`Embedding::padding_id`] out of each sum and mean, as `nn.EmbeddingBag` does. On by default.
    pub skip_padding: bool,
}

setters!(Bags<'a> { mean: bool, skip_padding: bool; scales: Option<&'a Tensor> });

impl<'a> Bags<'a> {
    /// Plain sums.
    pub fn new(offsets: &'a Tensor) -> Self {
        Self { offsets, mean: false, scales: None, skip_padding: true }
    }
}

/// Looks up the rows of `weight` that `ids` name. `y` has the shape of `ids` and then a row, or a
/// row for each bag. A bad id gives zeros, and the wait returns a fault that names it.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let weight = Tensor::from_slice(&device, &[1.0f32, 2.0, 10.0, 20.0], &[2, 2])?;
/// let ids = Tensor::from_slice(&device, &[1u32, 0, 1], &[3])?;
/// let y = Tensor::empty(&device, DType::F32, &[3, 2])?;
/// device.run(|rec| embedding(rec, &ids, &weight, &y, &Embedding::default()))?;
/// assert_eq!(y.to_vec::<f32>()?, [10.0, 20.0, 1.0, 2.0, 10.0, 20.0]);
///
/// let (offsets, sums) = (Tensor::from_slice(&device, &[0u32, 2], &[2])?, y.slice(0, ..2)?);
/// device.run(|rec| embedding(rec, &ids, &weight, &sums, &Embedding::default().bags(Bags::new(&offsets))))?;
/// assert_eq!(sums.to_vec::<f32>()?, [11.0, 22.0, 10.0, 20.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn embedding(
    rec: &mut Recorder,
    ids: &Tensor,
    weight: &Tensor,
    y: &Tensor,
    options: &Embedding<'_>,
) -> Result<()> {
    operation(rec, "embedding", |op| {
        op.input("weight", weight)?.floats()?;
        let [rows, width] = table_size(op, "weight", weight)?;
        let ids = Ids::read(op, ids, rows, options)?;
        op.output("y", y)?.floats()?.shaped(&ids.result_shape(width))?;
        let table = op.dense(weight, weight.dtype())?;
        if ids.bags.is_none()
            && let (Some(table), Some(y)) = (table.as_words(), y.as_words())
            && !op.overlaps_input(&y)
        {
            return lookup::record(op, &table, &ids, &y);
        }
        let y = op.target(y, DType::F32)?;
        if ids.bags.is_some() {
            lookup::record_bags(op, &table, &ids, &y)
        } else {
            lookup::record(op, &table, &ids, &y)
        }
    })
}

/// The gradient of [`embedding`]'s table.
///
/// A few ids are added with float atomics where the device has them. Otherwise equal ids are
/// grouped and summed in a fixed order, in a time that does not depend on how skewed they are.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let ids = Tensor::from_slice(&device, &[2u32, 0, 2], &[3])?;
/// let d_y = Tensor::from_slice(&device, &[1.0f32, 2.0, 4.0], &[3, 1])?;
/// let d_weight = Tensor::empty(&device, DType::F32, &[3, 1])?;
/// device.run(|rec| embedding_backward(rec, &ids, &d_y, Gradient::Set(&d_weight), &Embedding::default()))?;
/// assert_eq!(d_weight.to_vec::<f32>()?, [2.0, 0.0, 5.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn embedding_backward(
    rec: &mut Recorder,
    ids: &Tensor,
    d_y: &Tensor,
    d_weight: Gradient<'_>,
    options: &Embedding<'_>,
) -> Result<()> {
    operation(rec, "embedding_backward", |op| {
        let Some(table) = d_weight.tensor() else { return Ok(()) };
        let [rows, width] = table_size(op, "d_weight", table)?;
        let ids = Ids::read(op, ids, rows, options)?;
        let d_y = op.read("d_y", d_y, &ids.result_shape(width))?;
        let Some((table, write)) = op.accumulate_gradient("d_weight", d_weight, &[rows, width])?
        else {
            return Ok(());
        };
        if write == Write::Set {
            fill(op, &table, 0f32)?;
        }
        gradient::Scatter { table: &table, d_y: &d_y, rate: None, write }.record(op, &ids)
    })
}

/// `weight -= rate * gradient` with no gradient table: only the rows that `ids` name are touched.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let weight = Tensor::from_slice(&device, &[5.0f32, 5.0], &[2, 1])?;
/// let ids = Tensor::from_slice(&device, &[1u32], &[1])?;
/// let d_y = Tensor::from_slice(&device, &[4.0f32], &[1, 1])?;
/// device.run(|rec| embedding_sgd(rec, &ids, &d_y, &weight, 0.5.into(), &Embedding::default()))?;
/// assert_eq!(weight.to_vec::<f32>()?, [5.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn embedding_sgd(
    rec: &mut Recorder,
    ids: &Tensor,
    d_y: &Tensor,
    weight: &Tensor,
    rate: Scalar<'_>,
    options: &Embedding<'_>,
) -> Result<()> {
    operation(rec, "embedding_sgd", |op| {
        let [rows, width] = table_size(op, "weight", weight)?;
        let ids = Ids::read(op, ids, rows, options)?;
        let d_y = op.read("d_y", d_y, &ids.result_shape(width))?;
        let rate = op.read_amount("rate", rate)?;
        op.output("weight", weight)?.floats()?;
        // Threads can update an f16 table in place only if each owns whole words.
        let dtype = if is_wide(width, [weight, &d_y]) { weight.dtype() } else { DType::F32 };
        let table = op.target_with_contents(weight, dtype)?;
        gradient::Scatter { table: &table, d_y: &d_y, rate: Some(&rate), write: Write::Add }
            .record(op, &ids)
    })
}

/// Adds dense f32 `updates` to the `rows` of a dense f32 table. The row after its last stands for none.
pub(in crate::ops) fn add_rows(
    rec: &mut Recorder,
    rows: &Tensor,
    updates: &Tensor,
    table: &Tensor,
) -> Result<()> {
    let none = table.shape()[0];
    let ids = Ids {
        ids: rows.clone(),
        count: None,
        bags: None,
        table_rows: none + 1,
        padding_id: Some(none),
    };
    gradient::Scatter { table, d_y: updates, rate: None, write: Write::Add }.record(rec, &ids)
}

fn table_size(op: &Operation<'_>, name: &str, table: &Tensor) -> Result<[usize; 2]> {
    let [rows, width] = op.argument(name, table)?.axes(["rows", "width"])?;
    within_limit(op.operation_name(), "the number of rows in the table", rows, limits::VOCABULARY)?;
    Ok([rows, width])
}

/// A dense table in runs of rows that each fit a binding, with their ranges. There is always one.
fn shards(rec: &Recorder, table: &Tensor) -> Result<Vec<(Tensor, std::ops::Range<usize>)>> {
    let too_long = |piece: &Piece| Ok((!rec.can_bind(&piece.of(table)?)).then_some(0));
    let shards = halved(table.shape(), too_long)?;
    shards.iter().map(|piece| Ok((piece.of(table)?, piece.range(0)))).collect()
}

/// How many rows of this width one dispatch has the time for. Slices of so many entries stay aligned.
fn most_ids(rec: &Recorder, width: usize) -> usize {
    let most = flops_per_dispatch(rec.capabilities()) / (FLOPS_PER_ELEMENT * width.max(1));
    most.max(1).next_multiple_of(rec.capabilities().binding_alignment)
}
