//! Chooses the kernel for a contraction that fits one dispatch, and records it.

use std::cmp::Reverse;

use vkseq_shaders::conv::{contraction, depthwise, direct, matrices, tiled};

use super::{Contraction, DIRECT_SLOWDOWN, K, M, N};
use crate::architecture::CostModel;
use crate::kernel::copy::Write;
use crate::kernel::rows::FEW_ELEMENTS;
use crate::ops::Epilogue;
use crate::ops::elementwise::epilogue::{Linked, Quads};
use crate::ops::matmul::{Plan, Sizes};
use crate::ops::reduce::fused::record_sum_of_parts;
use crate::record::Grid;
use crate::vulkan::BUSY_THREADS;
use crate::{Capabilities, DType, Error, Recorder, Result, Tensor};

/// The most parts of k that are summed apart.
const MOST_SPLITS: usize = 64;
/// The most inputs that a thread of a depthwise convolution holds.
const LONGEST_LINE: usize = 64;

/// For a lane group on each element.
#[derive(Clone, Copy)]
pub(in crate::ops) struct LaneGroups {
    lane_group: usize,
    k_per_split: usize,
    pub cycles: usize,
}

impl Contraction {
    pub(super) fn launch(self, rec: &mut Recorder) -> Result<()> {
        let this = self.in_memory_order();
        if this.is_depthwise() {
            return this.launch_depthwise(rec);
        }
        // Neighbouring threads write neighbours along n.
        let pace = |which| this.operands[2].pace(which, this.radices_of(2));
        let this = if pace(0) < pace(1) { this.swapped() } else { this };

        let ([a, b, c], device) =
            (this.operands.each_ref().map(|own| &own.tensor), rec.capabilities());
        let side = this.precision.matrix_side(device, &[a, b]);
        let may_split = this.may_split && 4 * MOST_SPLITS * c.len() < device.binding_bytes;
        let sizes = Sizes {
            mnk: this.sizes(),
            groups: this.groups(),
            beside: 0,
            may_split,
            is_gathered: side.is_none() || this.are_in_vectors() != [true; 2],
        };
        let model = CostModel::new(&device.architecture.costs);
        let ([m, n, k], lane_groups) = (sizes.mnk, LaneGroups::new(device, &model, sizes));
        let plan = match side {
            Some(_) if this.places == M && sizes.is_gathered => {
                Plan::new(device, side, Sizes { mnk: [n, m, k], ..sizes }).transposed()
            }
            _ => Plan::new(device, side, sizes),
        };
        let is_small = m.min(n) < 4 || m * n * k < 1 << 12;
        let is_direct = plan.cycles.map_or(is_small, |cycles| lane_groups.cycles < cycles);

        let k_per_split = if is_direct { lane_groups.k_per_split } else { plan.k_per_split };
        let splits = k.div_ceil(k_per_split).max(1);
        // The parts lie as `c` does, but for its groups.
        let mut order = [0, 1, 2, 3, 4];
        order[1..].sort_by_key(|&axis| Reverse(c.strides()[axis].unsigned_abs()));
        let shape = order.map(|axis| c.shape()[axis]);
        let parts = (splits > 1)
            .then(|| rec.scratch(DType::F32, &[&[splits], &shape[..]].concat()))
            .transpose()?;
        let dispatched = match &parts {
            Some(parts) => {
                let planes = parts.reshape(&[&[splits * sizes.groups], &shape[1..]].concat())?;
                let mut back = [0, 1, 2, 3, 4];
                back.sort_by_key(|&place| order[place]);
                &this.with_epilogue(Epilogue::store(&planes.with_axes(&back), Write::Set))
            }
            None => &this,
        };
        let arguments = dispatched.arguments(sizes.groups, k_per_split);
        let (planes, flops) = (splits * sizes.groups, 2 * sizes.groups * m * n * k);
        if is_direct {
            let lanes = rec.capabilities().subgroup_size;
            let linked = dispatched.linked(rec, Quads::Scattered)?;
            let kernel = direct::Kernel {
                contraction: arguments,
                epilogue: linked.arguments(),
                halves: dispatched.has_halves(rec, &linked),
                groups_first: this.has_groups_first(),
                lane_group: lane_groups.lane_group,
                subgroups: lanes.is_some(),
                lanes: lanes.unwrap_or(1),
            };
            rec.launch_linked(
                kernel,
                &linked.code,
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
        parts.map_or(Ok(()), |parts| {
            record_sum_of_parts(rec, &parts, &this.epilogue.with_axes(&order))
        })
    }

    fn linked(&self, rec: &Recorder, quads: Quads) -> Result<Linked> {
        Linked::new(rec, &self.epilogue, quads).ok_or_else(|| {
            Error::Unsupported("a part of a contraction needs more bindings than the whole".into())
        })
    }

    /// For `a` and `b`: whether their memory runs along k.
    fn run_along_k(&self) -> [bool; 2] {
        [0, 1].map(|number| {
            let pace = |which| self.operands[number].pace(which, self.radices_of(number));
            pace(1) <= pace(0)
        })
    }

    /// Likewise, whether it is made of whole vectors of f16.
    fn are_in_vectors(&self) -> [bool; 2] {
        [0, 1].map(|number| {
            let (operand, which) = (&self.operands[number], self.run_along_k()[number].into());
            operand.tensor.dtype() == DType::F16
                && operand.is_in_runs(which, self.radices_of(number), matrices::PER_VECTOR)
        })
    }

    fn launch_tiles(
        &self,
        rec: &mut Recorder,
        contraction: contraction::Arguments<&Tensor>,
        (plan, side): (&Plan, Option<usize>),
        grid: Grid,
    ) -> Result<()> {
        let runs_along_k @ [a_along_k, b_along_k] = self.run_along_k();
        let quads = self.operands[2].quads(self.radices_of(2));
        let Some(side) = side else {
            let linked = self.linked(rec, if b_along_k { quads } else { Quads::Scattered })?;
            let kernel = tiled::Kernel {
                contraction,
                scalar_tile: plan.scalar_tile(),
                a_along_k,
                b_along_k,
                epilogue: linked.arguments(),
                halves: self.has_halves(rec, &linked),
            };
            return rec.launch_linked(kernel, &linked.code, grid);
        };
        let (are_wide, linked) = (self.are_in_vectors(), self.linked(rec, quads)?);
        let lines_along_k = [0, 1].map(|number| runs_along_k[number] == are_wide[number]);
        let kernel = matrices::Kernel {
            contraction,
            matrix_tile: plan.matrix_tile(rec.capabilities(), side, lines_along_k),
            a_is_wide: are_wide[0],
            b_is_wide: are_wide[1],
            epilogue: linked.arguments(),
        };
        rec.launch_linked(kernel, &linked.code, grid)
    }

    /// Whether each filter has a window on one channel, few enough of whose elements for a thread to hold a line.
    fn is_depthwise(&self) -> bool {
        const MOST_TAPS: usize = 128;
        let ([_, input, output], [channels, tap_lines, taps]) = (&self.operands, self.digits(K));
        (self.places, self.radices[M], channels) == (N, [1; 2], 1)
            && self.digits(M)[0] <= 4
            && self.radices[N][1] >= 4
            && tap_lines * taps <= MOST_TAPS
            && input.steps.iter().all(|[_, across]| *across > 0)
            && output.steps[1] == [1; 2]
            && self.line_length(1) <= LONGEST_LINE
    }

    /// The inputs under so many quads of neighbouring windows.
    fn line_length(&self, quads: usize) -> usize {
        let [stride, dilation] = self.operands[1].steps.map(|[_, across]| across as usize);
        (4 * quads - 1) * stride + (self.radices[K][1] - 1) * dilation + 1
    }

    fn launch_depthwise(&self, rec: &mut Recorder) -> Result<()> {
        let ([_, input, output], [batch, lines, places]) = (&self.operands, self.digits(N));
        let b_is_wide = input.tensor.is_aligned_to(4);
        let is_whole_line = places == output.tensor.shape()[4] && output.start[1] == 0;
        let linked =
            self.linked(rec, if is_whole_line { Quads::Along(4) } else { Quads::Scattered })?;
        let lead = if b_is_wide { input.start[1].rem_euclid(4) as usize } else { 0 };
        // In f16 the arithmetic of its indices bounds a large one, unless a thread moves as many bytes as in f32.
        let takes_two = input.tensor.dtype() == DType::F16
            && output.tensor.len() >= FEW_ELEMENTS
            && self.line_length(2) <= LONGEST_LINE / 2;
        let at_once = 1 + usize::from(takes_two);
        let mut contraction = self.arguments(self.groups(), self.sizes()[K]);
        // The last run of a line may reach past its places.
        contraction.b_overhangs[1] = 1;
        let kernel = depthwise::Kernel {
            contraction,
            epilogue: linked.arguments(),
            halves: self.has_halves(rec, &linked),
            groups_first: self.has_groups_first(),
            b_is_wide,
            line_quads: (lead + self.line_length(at_once)).div_ceil(4),
            at_once,
            lead,
        };
        let runs = self.groups() * self.sizes()[M] * batch * lines * places.div_ceil(4 * at_once);
        let flops = 2 * 4 * at_once * runs * self.sizes()[K];
        rec.launch_linked(
            kernel,
            &linked.code,
            Grid::items(runs, depthwise::THREADS).at_least(flops),
        )
    }

    fn has_halves(&self, rec: &Recorder, linked: &Linked) -> bool {
        let reads_halves =
            self.operands[..2].iter().any(|operand| operand.tensor.dtype() == DType::F16);
        linked.has_halves() || (reads_halves && rec.capabilities().f16)
    }

    /// Whether the groups are closer in the memory of `c` than neighbours along n.
    fn has_groups_first(&self) -> bool {
        let c = &self.operands[2];
        self.groups() > 1 && c.tensor.strides()[0].unsigned_abs() < c.pace(1, self.radices_of(2))
    }

    fn arguments(&self, groups: usize, k_per_split: usize) -> contraction::Arguments<&Tensor> {
        let [a, b, c] = self.operands.each_ref().map(|operand| &operand.tensor);
        let [a_strides, b_strides] = [a, b].map(|own| [1, 2, 3, 4].map(|axis| own.strides()[axis]));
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
        let [m_radices, n_radices, k_radices] =
            [(M, 0, 0), (N, 1, 0), (K, 0, 1)].map(|(index, number, which)| {
                let [y, x] = self.radices[index]
                    .map(|radix| if index == self.places && radix != 1 { 0 } else { radix });
                let is_outer_fastest = self.operands[number].is_outer_fastest[which];
                [y, x, if is_outer_fastest { self.digits(index)[0] } else { 0 }]
            });
        let [m, n, k] = self.sizes();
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
