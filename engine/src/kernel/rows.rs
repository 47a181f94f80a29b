//! The plan for kernels that reduce rows, as `reduce/row.wgsl` describes them.

use std::ops::Range;

use vkseq_shaders::reduce::row::{self, WHOLE};

use crate::kernel::pieces::{Piece, pieces};
use crate::record::Grid;
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// The most quads of a row that a thread holds in a forward kernel.
pub(crate) const MOST_QUADS: usize = 8;

/// Work on fewer elements mostly waits. It takes a kernel that serves many lengths, since each new pipeline costs more than a
/// better one would ever save.
pub(crate) const FEW_ELEMENTS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowPlan {
    pub rows: usize,
    pub width: usize,
    pub lane_group: usize,
    pub threads: usize,
    pub quads: usize,
    pub pieces: usize,
    pub lanes: Option<usize>,
}

impl RowPlan {
    pub fn new(device: &Capabilities, rows: usize, width: usize, most_quads: usize) -> Self {
        let row_quads = width.div_ceil(4).max(1);
        let (largest_lane_group, most_quads) = if prefers_small_kernels(device, width) {
            (64, most_quads / 4)
        } else {
            // Those are for threads of 256 registers.
            let share = most_quads * device.architecture.registers.next_power_of_two() / 256;
            (device.threads.min(512), share.clamp(1, most_quads))
        };
        // A subgroup reduces with no barrier, so a lane group outgrows it only for rows that need more.
        let one_run = row_quads.next_power_of_two().min(device.subgroup_size.unwrap_or(8));
        let lane_group = row_quads
            .div_ceil(most_quads.min(2))
            .next_power_of_two()
            .max(one_run)
            .min(1 << largest_lane_group.ilog2());
        let quads = row_quads.div_ceil(lane_group).min(most_quads);
        let pieces = row_quads.div_ceil(lane_group * quads);
        Self {
            rows,
            width,
            lane_group,
            threads: lane_group.max(128),
            quads,
            pieces,
            lanes: device.subgroup_size,
        }
    }

    /// For a kernel that keeps little but the row in its registers: twice the lane group, if that holds a row
    /// whole and so reads it only once.
    pub fn widened(self, device: &Capabilities) -> Self {
        const BESIDES_THE_ROW: usize = 32;
        let lane_group = 2 * self.lane_group;
        let has_registers =
            4 * self.quads + BESIDES_THE_ROW <= device.architecture.registers_of(lane_group);
        if self.pieces != 2
            || lane_group > device.threads
            || !has_registers
            || prefers_small_kernels(device, self.width)
        {
            return self;
        }
        Self { lane_group, threads: lane_group.max(self.threads), pieces: 1, ..self }
    }

    /// The dispatches of a kernel with that many reductions, for each block of rows that fits a binding.
    pub fn blocks(&self, rec: &mut Recorder, reductions: usize) -> Result<Vec<Vec<RowPass>>> {
        let (numbers, partials) =
            if self.pieces == 1 { (WHOLE..=WHOLE, 0) } else { (0..=reductions, self.pieces) };
        let windows = pieces(rec, &[self.rows, self.width], self.piece_width());
        let blocks = windows.chunk_by(|a, b| a.range(0) == b.range(0)).map(|block| {
            let partials =
                rec.scratch(DType::U32, &[reductions * block[0].range(0).len() * partials, 2])?;
            let pass = |number, window: &Piece| RowPass {
                plan: *self,
                window: window.clone(),
                number,
                partials: partials.clone(),
            };
            let of_number = |number| block.iter().map(move |window| pass(number, window));
            Ok(numbers.clone().flat_map(of_number).collect())
        });
        blocks.collect()
    }

    /// Those of all blocks.
    pub fn passes(&self, rec: &mut Recorder, reductions: usize) -> Result<Vec<RowPass>> {
        Ok(self.blocks(rec, reductions)?.into_iter().flatten().collect())
    }

    fn piece_width(&self) -> usize {
        4 * self.quads * self.lane_group
    }
}

/// One pass of a kernel, over whole rows or over a stretch of one.
pub(crate) struct RowPass {
    plan: RowPlan,
    window: Piece,
    number: usize,
    partials: Tensor,
}

impl RowPass {
    /// `wide` says whether all the kernel's tensors can be moved in quads.
    pub fn arguments(&self, wide: bool) -> row::Arguments<&Tensor> {
        let RowPlan { width, lane_group, threads, quads, pieces, lanes, .. } = self.plan;
        row::Arguments {
            rows: self.rows().len(),
            width,
            lane_group,
            threads,
            quads,
            pieces,
            wide,
            window: self.pieces(),
            subgroups: lanes.is_some(),
            lanes: lanes.unwrap_or(1),
            pass: self.number,
            partials: &self.partials,
        }
    }

    pub fn rows(&self) -> Range<usize> {
        self.window.range(0)
    }

    /// The first piece of a row that it takes, and the end of them.
    fn pieces(&self) -> [usize; 2] {
        let (Range { start, end }, width) = (self.window.range(1), self.plan.piece_width());
        [start / width, end.div_ceil(width).max(1)]
    }

    /// Its part of a dense tensor with an element for each row and column.
    pub fn of(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.window.is_whole() {
            return Ok(tensor.clone());
        }
        self.window.of(&tensor.reshape(&[self.plan.rows, self.plan.width])?)
    }

    pub fn of_optional(&self, tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.of(tensor)).transpose()
    }

    /// Its part of a dense tensor with an element for each row.
    pub fn of_rows(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.flat()?.slice(0, self.rows())
    }

    /// Its columns of a dense tensor of whole rows.
    pub fn of_columns(&self, tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
        let columns = |tensor: &Tensor| {
            let width = self.plan.width;
            tensor.reshape(&[tensor.len() / width.max(1), width])?.slice(1, self.window.range(1))
        };
        tensor.map(columns).transpose()
    }

    /// A lane group for each row.
    pub fn grid(&self) -> Grid {
        self.grid_of(self.rows().len())
    }

    /// A lane group for each of so many rows at a time.
    pub fn grid_of(&self, rows: usize) -> Grid {
        let [first, end] = self.pieces();
        Grid::items(rows * (end - first), self.plan.threads / self.plan.lane_group)
    }
}

/// A slow compiler takes many seconds over a large lane group that holds many quads, which only a very
/// long row repays.
pub(crate) fn prefers_small_kernels(device: &Capabilities, width: usize) -> bool {
    device.architecture.compiles_slowly && width <= 1 << 22
}

/// A view with `axis` last and the others in their order.
pub(crate) fn axis_last(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let others = (0..tensor.shape().len()).filter(|&other| other != axis);
    tensor.permute(&others.chain([axis]).collect::<Vec<_>>())
}
