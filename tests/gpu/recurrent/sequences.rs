//! Combinations of options and sizes on every path, forward and backward.

use vkseq::ops::{
    Cell, Precision, Random, Recurrent, RecurrentPath, RecurrentPlan, RecurrentShape, Reset, Update,
};
use vkseq::{Capabilities, FastPath, Result, limits};
use vkseq_tests::{Rig, device_options, large_gpu, on_device, on_device_with};

use super::model::Model;
use super::{FUSED_CELLS, PATHS, holds_a_part};

/// Adds a random choice of all the options that any cell and any path can take.
fn check_with_random_options(
    rig: &Rig,
    shape: RecurrentShape,
    options: Recurrent<'static>,
) -> Result<()> {
    let (bidirectional, reverse) = rig.pick(&[(false, false), (false, true), (true, false)]);
    let options = options
        .bidirectional(bidirectional)
        .reverse(reverse)
        .batch_first(rig.coin())
        .dropout(rig.coin().then_some((0.25, Random::new(7).counter(3))));
    let shape = shape.layers(rig.number(1..=3));
    println!("{shape:?} {options:?}");
    let model = Model::new(rig, shape, options)?;
    if rig.coin() { model.with_random_lengths().check() } else { model.check() }
}

/// Panics if the device could take the path that the options ask for, but the plan does not.
fn assert_takes_path(rig: &Rig, shape: &RecurrentShape, options: &Recurrent<'_>) -> Result<()> {
    let device = rig.device.capabilities();
    let plan = RecurrentPlan::new(&device, shape, options)?;
    if options.path != Some(RecurrentPath::Resident) || device.resident {
        assert_eq!([Some(plan.forward.path), Some(plan.backward.path)], [options.path; 2]);
    }
    Ok(())
}

fn check_every_cell_on(path: RecurrentPath) {
    on_device(|rig| {
        rig.cases(FUSED_CELLS.iter().flat_map(|&cell| [cell; 4]), |cell| {
            let shape = RecurrentShape::new(rig.number(2..=6), 3, 8, 12);
            let options = Recurrent::new(cell).path(path);
            assert_takes_path(rig, &shape, &options)?;
            check_with_random_options(rig, shape, options)
        })
    });
}

#[test]
fn every_cell_is_right_step_by_step() {
    check_every_cell_on(RecurrentPath::Stepwise);
}

#[test]
fn every_cell_is_right_in_one_workgroup() {
    check_every_cell_on(RecurrentPath::OneWorkgroup);
}

#[test]
fn every_cell_is_right_with_resident_weights() {
    check_every_cell_on(RecurrentPath::Resident);
}

/// Only a GPU's plans load inputs several steps ahead.
#[test]
fn one_workgroup_is_right_for_any_count_of_steps_with_each_gpus_plans() {
    for name in Capabilities::DESCRIBED {
        let mut gpu = Capabilities::described(name).expect("it is described");
        // So that small batches need several rows in a group.
        gpu.cores = Some(2);
        on_device_with(&device_options().plan_like(gpu), |rig| {
            rig.cases([Cell::Lstm, Cell::GRU, Cell::Tanh], |cell| {
                let (batch, hidden) = (rig.pick(&[1, 2, 7, 23]), rig.number(1..=24));
                let options = Recurrent::new(cell).path(RecurrentPath::OneWorkgroup);
                let shape = RecurrentShape::new(rig.number(2..=13), batch, 5, hidden);
                assert_takes_path(rig, &shape, &options)?;
                check_with_random_options(rig, shape, options)
            })
        });
    }
}

/// The first step waits for nobody, so on a CPU driver it is the one that no rescue redoes.
#[test]
fn weights_that_are_held_in_part_are_right() {
    let cases = [(Cell::Lstm, 1, 321, 7), (Cell::GRU, 3, 370, 7), (Cell::Tanh, 2, 901, 15)];
    for (cell, batch, hidden, cores) in cases {
        let mut gpu = large_gpu();
        gpu.cores = Some(cores);
        on_device_with(&device_options().plan_like(gpu), |rig| {
            let shape = RecurrentShape::new(if rig.is_on_cpu() { 1 } else { 5 }, batch, 3, hidden);
            let options = Recurrent::new(cell).path(RecurrentPath::Resident);
            let model = Model::new(rig, shape, options)?.with_first_state();
            assert!(holds_a_part(&model.plan()?.forward), "{}", model.plan()?);
            model.check()?;
            assert!(rig.device.capabilities().has(FastPath::Resident), "it was rescued");
            Ok(())
        });
    }
}

#[test]
fn projections_norms_and_early_resets_are_right_on_each_path() {
    let cases = [
        (Cell::Lstm, Some(5), false),
        (Cell::Lstm, Some(16), true),
        (Cell::Lstm, None, true),
        (Cell::GRU, None, true),
        (Cell::Gru(Reset::Before, Update::KeepsOld), None, false),
        (Cell::Gru(Reset::Before, Update::TakesNew), None, true),
        (Cell::Tanh, None, true),
    ];
    on_device(|rig| {
        rig.cases(
            cases.iter().flat_map(|&case| PATHS.map(|path| (case, path))),
            |((cell, projection, norm), path)| {
                let shape = RecurrentShape::new(rig.number(1..=4), 3, 8, 12).projection(projection);
                let options = Recurrent::new(cell).norm_hidden(norm).path(path);
                assert_takes_path(rig, &shape, &options)?;
                check_with_random_options(rig, shape, options)
            },
        )
    });
}

/// Batches and hidden sizes off every tile. A GPU has more plans, and time for more of them.
fn sizes(rig: &Rig) -> &'static [[usize; 2]] {
    const SIZES: [[usize; 2]; 12] = [
        [1, 1],
        [9, 37],
        [1, 130],
        [2, 64],
        [16, 32],
        [70, 20],
        [33, 128],
        [17, 200],
        [8, 256],
        [1, 512],
        [5, 333],
        [1, 1000],
    ];
    &SIZES[..if rig.is_on_cpu() { 2 } else { SIZES.len() }]
}

#[test]
fn odd_and_large_sizes_are_right_on_every_path() {
    on_device(|rig| {
        rig.cases(
            sizes(rig).iter().flat_map(|&size| PATHS.map(|path| (size, path))),
            |([batch, hidden], path)| {
                let options = Recurrent::new(rig.pick(&[Cell::Lstm, Cell::GRU])).path(path);
                Model::new(rig, RecurrentShape::new(3, batch, 7, hidden), options)?.check()
            },
        )
    });
}

#[test]
fn f16_is_right_on_every_path() {
    on_device(|rig| {
        let has_matrices = rig.device.capabilities().has(FastPath::CooperativeMatrix);
        let paths = &PATHS[..if has_matrices { 3 } else { 1 }];
        let cases = paths
            .iter()
            .flat_map(|&path| [Cell::Lstm, Cell::GRU, Cell::Tanh].map(|cell| (path, cell)));
        rig.cases(cases, |(path, cell)| {
            let shape = RecurrentShape::new(4, 9, 8, 20).f16(rig.coin());
            let options = Recurrent::new(cell).path(path).precision(Precision::F16);
            assert_eq!(
                RecurrentPlan::new(&rig.device.capabilities(), &shape, &options)?.f16,
                has_matrices
            );
            check_with_random_options(rig, shape, options)
        })?;
        let cases =
            sizes(rig)[1..].iter().flat_map(|&size| paths.iter().map(move |&path| (size, path)));
        rig.cases(cases, |([batch, hidden], path)| {
            let options = Recurrent::new(rig.pick(&[Cell::Lstm, Cell::GRU])).path(path);
            Model::new(rig, RecurrentShape::new(3, batch, 7, hidden).f16(true), options)?.check()
        })
    });
}

#[test]
fn no_optional_feature_is_needed() {
    on_device_with(&device_options().without([FastPath::Subgroups, FastPath::F16]), |rig| {
        rig.cases([Cell::Lstm, Cell::GRU, Cell::Tanh].into_iter().zip(PATHS), |(cell, path)| {
            let options = Recurrent::new(cell).path(path).norm_hidden(cell == Cell::Tanh);
            check_with_random_options(rig, RecurrentShape::new(4, 3, 8, 12), options)
        })
    });
}

#[test]
fn state_lengths_and_masks_carry_from_chunk_to_chunk() {
    on_device(|rig| {
        let plain = Recurrent::new(Cell::Lstm).dropout((0.25, Random::new(1)));
        let cases = [
            (plain.reverse(true).path(RecurrentPath::Stepwise), 1),
            (plain.path(RecurrentPath::OneWorkgroup).batch_first(true), 3),
            (plain.bidirectional(true).path(RecurrentPath::Resident), 2),
        ];
        rig.cases(cases, |(options, layers)| {
            let mut shape = RecurrentShape::new(limits::STEPS, 3, 8, 12).layers(layers);
            let chunk =
                RecurrentPlan::new(&rig.device.capabilities(), &shape, &options)?.chunk_steps;
            shape.steps = chunk + chunk / 8 + 1;
            let model = Model::new(rig, shape, options)?.with_random_lengths();
            assert!(model.plan()?.chunk_steps < shape.steps);
            model.check()
        })
    });
}

/// Small bindings keep a block to some chunks, so that the sequence has several.
#[test]
fn overlapping_layers_carry_their_gradients_from_block_to_block() {
    let mut gpu = large_gpu();
    gpu.binding_bytes = 384 << 10;
    let cases = [
        (Cell::Lstm, RecurrentPath::Resident, false, false),
        (Cell::GRU, RecurrentPath::OneWorkgroup, true, false),
        (Cell::Lstm, RecurrentPath::Stepwise, true, true),
    ];
    on_device_with(&device_options().plan_like(gpu), |rig| {
        rig.cases(cases, |(cell, path, reverse, f16)| {
            let options = Recurrent::new(cell).path(path).reverse(reverse);
            let shape = RecurrentShape::new(450, 5, 8, 16).layers(3).f16(f16);
            let model = Model::new(rig, shape, options)?;
            let (plan, most_steps) = (model.plan()?, (384 << 10) / (5 * 4 * 16 * 4));
            assert!(most_steps < shape.steps);
            assert!(plan.diagonal && 2 * plan.chunk_steps < most_steps, "{plan}");
            let model = if cell == Cell::Lstm { model.with_peepholes() } else { model };
            model.with_random_lengths().check()
        })
    });
}

#[test]
fn deep_stacks_are_right_over_sequences_long_enough_to_overlap_their_layers() {
    let cases = PATHS.into_iter().zip([Cell::Lstm, Cell::GRU, Cell::Lstm]).zip([false, true, true]);
    for ((path, cell), reverse) in cases {
        // A CPU driver's own plans never overlap layers.
        on_device_with(&device_options().plan_like(large_gpu()), |rig| {
            let options =
                Recurrent::new(cell).path(path).reverse(reverse).dropout((0.25, Random::new(1)));
            let model = Model::new(rig, RecurrentShape::new(150, 3, 8, 12).layers(4), options)?;
            let plan = model.plan()?;
            assert!(plan.diagonal && plan.chunk_steps < 150, "{plan}");
            model.with_random_lengths().check()
        });
    }
}
