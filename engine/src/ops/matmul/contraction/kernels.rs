//! Chooses the kernel for a contraction that fits one dispatch, and records it.

use std::cmp::Reverse;

use vkseq_shaders::conv::{contraction, depthwise, direct, matrices, tiled};

use super::{Contraction, DIRECT_SLOWDOWN, K, M, N};
use crate::architecture::CostModel;
use crate::kernel::copy::Write;
use crate::ops::matmul::{Plan, Sizes};
use crate::ops::reduce::record_sum_to_shape;
use crate::ops::{Activation, Expression, Precision};
use crate::record::Grid;
use crate::vulkan::BUSY_THREADS;
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// The most parts of k that are summed apart.
const MOST_SPLITS: usize = 64;
/// As many as one dispatch of an expression reads.
const SPLITS_IN_A_FORMULA: usize = 8;

/// For a lane group on each element.
#[derive(Clone, Copy)]
pub(in crate::ops) struct LaneGroups {
    lane_group: usize,
    k_per_split: usize,
    pub cycles: usize,
}

impl Contraction {
    pub(super) fn launch(self, rec: &mut Recorder) -> Result<()> {
        let this = self.with_dense_bias(rec)?;
        if this.is_depthwise() {
            return this.launch_depthwise(rec);
        }
        // Neighbouring threads write neighbours along n.
        let pace = |which| this.operands[2].pace(which, this.radices_of(2));
        let this = if pace(0) < pace(1) { this.swapped() } else { this };

        let ([a, b, c], device) =
            (this.operands.each_ref().map(|own| &own.tensor), rec.capabilities());
        let are_f16 = [a.dtype(), b.dtype()] == [DType::F16; 2] || this.precision == Precision::F16;
        let side = device.cooperative_matrix.filter(|_| are_f16);
        let may_split = this.may_split && 4 * MOST_SPLITS * c.len() < device.binding_bytes;
        let sizes = Sizes {
            mnk: this.sizes(),
            groups: this.groups(),
            beside: 0,
            may_split,
            is_gathered: true,
        };
        let model = CostModel::new(&device.architecture.costs);
        let ([m, n, k], lane_groups) = (sizes.mnk, LaneGroups::new(device, &model, sizes));
        let plan = match side {
            Some(_) if this.places == M => {
                Plan::new(device, side, Sizes { mnk: [n, m, k], ..sizes }).transposed()
            }
            _ => Plan::new(device, side, sizes),
        };
        let is_small = m.min(n) < 4 || m * n * k < 1 << 12;
        let is_direct = plan.cycles.map_or(is_small, |cycles| lane_groups.cycles < cycles);

        let k_per_split = if is_direct { lane_groups.k_per_split } else { plan.k_per_split };
        let (splits, mut dispatched) = (k.div_ceil(k_per_split).max(1), this.clone());
        // The parts lie as `c` does, but for its groups.
        let mut order = [0, 1, 2, 3, 4];
        order[1..].sort_by_key(|&axis| Reverse(c.strides()[axis].unsigned_abs()));
        let in_order = c.with_axes(&order);
        let partial =
            (splits > 1).then(|| rec.scratch(DType::F32, &[&[splits], in_order.shape()].concat()));
        let partial = partial.transpose()?;
        if let Some(partial) = &partial {
            let planes = [&[splits * sizes.groups], &in_order.shape()[1..]].concat();
            let mut back = [0, 1, 2, 3, 4];
            back.sort_by_key(|&place| order[place]);
            dispatched.operands[2].tensor = partial.reshape(&planes)?.with_axes(&back);
            (dispatched.write, dispatched.activation) = (Write::Set, Activation::None);
        }
        let arguments = dispatched.arguments(sizes.groups, k_per_split);
        let (planes, flops) = (splits * sizes.groups, 2 * sizes.groups * m * n * k);
        if is_direct {
            let lanes = rec.capabilities().subgroup_size;
            let kernel = direct::Kernel {
                contraction: arguments,
                halves: this.has_halves(rec),
                groups_first: this.has_groups_first(),
                lane_group: lane_groups.lane_group,
                subgroups: lanes.is_some(),
                lanes: lanes.unwrap_or(1),
            };
            rec.launch(
                kernel,
                Grid::items(planes * m * n, direct::THREADS / lane_groups.lane_group)
                    .flops(DIRECT_SLOWDOWN * flops),
            )?;
        } else {
            let tiles = planes * m.div_ceil(plan.size[0]) * n.div_ceil(plan.size[1]);
            dispatched.launch_tiles(
                rec,
                arguments,
                (&plan, side),
                Grid::groups(tiles).flops(flops),
            )?;
        }
        partial.map_or(Ok(()), |partial| this.sum_splits(rec, partial, &in_order))
    }

    /// From the parts of k, along a first axis, to `c`. The first part has the bias.
    fn sum_splits(&self, rec: &mut Recorder, mut partial: Tensor, c: &Tensor) -> Result<()> {
        if c.is_dense() && c.dtype() == DType::F32 && self.activation == Activation::None {
            return record_sum_to_shape(rec, &partial, c, self.write);
        }
        if partial.shape()[0] > SPLITS_IN_A_FORMULA {
            let sums = rec.scratch(DType::F32, &[&[1], c.shape()].concat())?;
            record_sum_to_shape(rec, &partial, &sums, Write::Set)?;
            partial = sums;
        }
        let parts = (0..partial.shape()[0]).map(|split| partial.select(0, split));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        parts.extend((self.write == Write::Add).then(|| c.clone()));
        let sum =
            (1..parts.len()).fold(Expression::input(0), |sum, part| sum + Expression::input(part));
        sum.activate(self.activation).record(rec, &Vec::from_iter(&parts), c)
    }

    fn launch_tiles(
        &self,
        rec: &mut Recorder,
        contraction: contraction::Arguments<&Tensor>,
        (plan, side): (&Plan, Option<usize>),
        grid: Grid,
    ) -> Result<()> {
        let runs_along_k = [0, 1].map(|number| {
            let pace = |which| self.operands[number].pace(which, self.radices_of(number));
            pace(1) <= pace(0)
        });
        let Some(side) = side else {
            let [a_along_k, b_along_k] = runs_along_k;
            let (scalar_tile, halves) = (plan.scalar_tile(), self.has_halves(rec));
            return rec.launch(
                tiled::Kernel { contraction, scalar_tile, a_along_k, b_along_k, halves },
                grid,
            );
        };
        let is_in_halves = |number: usize, which, width| {
            let operand = &self.operands[number];
            operand.tensor.dtype() == DType::F16
                && operand.is_in_runs(which, self.radices_of(number), width)
        };
        let are_wide = [0, 1]
            .map(|number| is_in_halves(number, runs_along_k[number].into(), matrices::PER_VECTOR));
        let lines_along_k = [0, 1].map(|number| runs_along_k[number] == are_wide[number]);
        let kernel = matrices::Kernel {
            contraction,
            matrix_tile: plan.matrix_tile(rec.capabilities(), side, lines_along_k),
            a_is_wide: are_wide[0],
            b_is_wide: are_wide[1],
            c_is_wide: is_in_halves(2, 1, 4),
        };
        rec.launch(kernel, grid)
    }

    /// Whether each filter has a window on one channel, few enough of whose elements for a thread to hold a line.
    fn is_depthwise(&self) -> bool {
        const LONGEST_LINE: usize = 64;
        const MOST_TAPS: usize = 128;
        let ([_, input, output], [channels, tap_lines, taps]) = (&self.operands, self.digits(K));
        (self.places, self.radices[M], channels) == (N, [1; 2], 1)
            && self.digits(M)[0] <= 4
            && self.radices[N][1] >= 4
            && tap_lines * taps <= MOST_TAPS
            && input.steps.iter().all(|[_, across]| *across > 0)
            && output.steps[1] == [1; 2]
            && self.line_length() <= LONGEST_LINE
    }

    /// The inputs under four neighbouring windows.
    fn line_length(&self) -> usize {
        let [stride, dilation] = self.operands[1].steps.map(|[_, across]| across as usize);
        3 * stride + (self.radices[K][1] - 1) * dilation + 1
    }

    fn launch_depthwise(&self, rec: &mut Recorder) -> Result<()> {
        let ([_, input, output], [batch, lines, places]) = (&self.operands, self.digits(N));
        let b_is_wide = input.tensor.dtype() == DType::F32 && input.tensor.is_aligned_to(4);
        let lead = if b_is_wide { input.start[1].rem_euclid(4) as usize } else { 0 };
        let mut contraction = self.arguments(self.groups(), self.sizes()[K]);
        // The last run of a line may reach past its places.
        contraction.b_overhangs[1] = 1;
        let kernel = depthwise::Kernel {
            contraction,
            halves: self.has_halves(rec),
            groups_first: self.has_groups_first(),
            b_is_wide,
            c_is_wide: output.tensor.dtype() == DType::F32
                && self.write == Write::Set
                && places.is_multiple_of(4)
                && output.is_in_runs(1, self.radices_of(2), 4),
            line_quads: (lead + self.line_length()).div_ceil(4),
            lead,
        };
        let runs = self.groups() * self.sizes()[M] * batch * lines * places.div_ceil(4);
        let flops = 2 * 4 * runs * self.sizes()[K];
        rec.launch(kernel, Grid::items(runs, depthwise::THREADS).at_least(flops))
    }

    fn has_halves(&self, rec: &Recorder) -> bool {
        rec.capabilities().f16
            && self.operands.iter().any(|operand| operand.tensor.dtype() == DType::F16)
    }

    /// Whether the groups are closer in the memory of `c` than neighbours along n.
    fn has_groups_first(&self) -> bool {
        let c = &self.operands[2];
        self.groups() > 1 && c.tensor.strides()[0].unsigned_abs() < c.pace(1, self.radices_of(2))
    }

    fn arguments(&self, groups: usize, k_per_split: usize) -> contraction::Arguments<&Tensor> {
        let [a, b, c] = self.operands.each_ref().map(|operand| &operand.tensor);
        let [a_strides, b_strides, c_strides] =
            [a, b, c].map(|own| [1, 2, 3, 4].map(|axis| own.strides()[axis]));
        let [a_extents, b_extents, c_extents] =
            [a, b, c].map(|own| [3, 4].map(|axis| own.shape()[axis]));
        let [a_steps, b_steps, c_steps] = self
            .operands
            .each_ref()
            .map(|operand| std::array::from_fn(|at| operand.steps.as_flattened()[at] as usize));
        let [a_start, b_start, c_start] =
            self.operands.each_ref().map(|own| own.start.map(|at| at as usize));
        let [a_overhangs, b_overhangs, c_overhangs] = [0, 1, 2].map(|number| {
            self.operands[number].overhangs(self.radices_of(number)).map(usize::from)
        });
        let [m_radices, n_radices, k_radices] = [M, N, K].map(|index| {
            self.radices[index]
                .map(|radix| if index == self.places && radix != 1 { 0 } else { radix })
        });
        let ([m, n, k], curve) = (self.sizes(), self.activation.arguments());
        contraction::Arguments {
            a,
            a_is_half: a.dtype() == DType::F16,
            a_group_stride: a.strides()[0],
            a_strides,
            a_extents,
            a_steps,
            a_start,
            a_overhangs,
            b,
            b_is_half: b.dtype() == DType::F16,
            b_group_stride: b.strides()[0],
            b_strides,
            b_extents,
            b_steps,
            b_start,
            b_overhangs,
            c,
            c_is_half: c.dtype() == DType::F16,
            c_group_stride: c.strides()[0],
            c_strides,
            c_extents,
            c_steps,
            c_start,
            c_overhangs,
            m_radices,
            n_radices,
            k_radices,
            places: self.radices[self.places].map(|radix| radix.max(1)),
            sizes: [m, n, k, groups],
            k_per_split: k_per_split.max(1),
            bias: self.bias.as_ref().map(|(bias, _)| bias),
            bias_on_n: matches!(self.bias, Some((_, N))),
            activation: curve.activation,
            alpha: curve.alpha,
            beta: curve.beta,
            accumulate: self.write == Write::Add,
        }
    }
}

impl LaneGroups {
    /// As large as it takes to fill the device. The cycles compare with a tile's.
    pub fn new(device: &Capabilities, model: &CostModel, sizes: Sizes) -> Self {
        let Sizes { mnk: [m, n, k], groups, may_split, .. } = sizes;
        let (results, cores) = (groups * m * n, device.cores_or_guess());
        let turns = k.div_ceil(direct::IN_FLIGHT).max(1);
        let wanted = (cores * BUSY_THREADS / results.max(1)).clamp(1, turns);
        let lane_group = wanted
            .next_power_of_two()
            .min(device.architecture.largest_lane_group.min(direct::THREADS));
        let splits = if may_split { (wanted / lane_group / 4).clamp(1, MOST_SPLITS) } else { 1 };
        let work =
            results * (k + lane_group) * model.gathered_products[usize::from(lane_group > 1)]
                / (128 * cores);
        let waiting = turns.div_ceil(lane_group * splits) * model.gather;
        Self { lane_group, k_per_split: k.div_ceil(splits).max(1), cycles: work.max(waiting) }
    }
}
