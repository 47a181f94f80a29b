//! Steps past the longest row, which sweeps and projections pass over.

use vkseq::DType::U32;
use vkseq::ops::{Cell, Precision, Recurrent, RecurrentPath, RecurrentShape, Reset, Update};
use vkseq::{Result, ops};
use vkseq_tests::{
    Array, Rig, device_options, large_gpu, on_device, on_device_with, with_small_bindings,
};

use super::PATHS;
use super::model::Model;

fn check(
    rig: &Rig,
    shape: RecurrentShape,
    options: Recurrent<'static>,
    longest: usize,
) -> Result<()> {
    let mut lengths = Array::from_fn(&[shape.batch], |_| rig.number(0..=longest) as f64);
    lengths.values[rig.number(0..=shape.batch - 1)] = longest as f64;
    Model::new(rig, shape, options.bidirectional(true))?.with_lengths(U32, &lengths).check()
}

#[test]
fn every_longest_row_is_right_in_both_directions_on_every_path() {
    on_device(|rig| {
        let cases =
            PATHS.into_iter().flat_map(|path| [0, 1, 2, 5, 6, 7].map(|longest| (path, longest)));
        rig.cases(cases, |(path, longest)| {
            let options = Recurrent::new(rig.pick(&[Cell::Lstm, Cell::GRU])).path(path);
            check(rig, RecurrentShape::new(7, 3, 8, 12), options, longest)
        })
    });
}

#[test]
fn every_stage_passes_the_state_on_along_every_path() {
    on_device(|rig| {
        let (shape, lstm) = (RecurrentShape::new(5, 3, 8, 12), Recurrent::new(Cell::Lstm));
        let cells = [
            (shape.projection(5), lstm),
            (shape, lstm.norm_hidden(true)),
            (shape.projection(5), lstm.norm_hidden(true)),
            (shape, Recurrent::new(Cell::Gru(Reset::Before, Update::KeepsOld))),
        ];
        let cases = PATHS
            .into_iter()
            .flat_map(|path| cells.map(|(shape, options)| (shape, options.path(path))));
        rig.cases(cases, |(shape, options)| check(rig, shape, options, 2))
    });
}

#[test]
fn matrices_and_the_rescue_pass_over_steps_too() {
    on_device(|rig| {
        let resident = Recurrent::new(Cell::Lstm).path(RecurrentPath::Resident);
        let cases = [
            (RecurrentShape::new(7, 9, 8, 12), resident.precision(Precision::F16)),
            (RecurrentShape::new(7, 2, 8, 160), resident),
            (RecurrentShape::new(7, 300, 4, 40), resident),
        ];
        rig.cases(cases, |(shape, options)| check(rig, shape, options, 3))
    });
}

#[test]
fn the_longest_row_may_end_in_any_chunk() {
    with_small_bindings(|rig| {
        let cases = PATHS.into_iter().flat_map(|path| [0, 1, 2].map(|more| (path, more)));
        rig.cases(cases, |(path, more)| {
            let (shape, options) =
                (RecurrentShape::new(45, 64, 4, 12), Recurrent::new(Cell::Lstm).path(path));
            let chunk = ops::RecurrentPlan::new(
                &rig.device.capabilities(),
                &shape,
                &options.bidirectional(true),
            )?
            .chunk_steps;
            assert!(3 * chunk <= shape.steps + 2, "chunks of {chunk} steps");
            check(rig, shape, options, chunk + more - 1)
        })
    });
}

#[test]
fn the_longest_row_may_end_between_two_chunks_of_overlapping_layers() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        let cases =
            [false, true].into_iter().flat_map(|reverse| [0, 1, 2].map(|more| (reverse, more)));
        rig.cases(cases, |(reverse, more)| {
            let options = Recurrent::new(Cell::GRU).reverse(reverse);
            let model = Model::new(rig, RecurrentShape::new(150, 2, 4, 8).layers(4), options)?;
            let plan = model.plan()?;
            assert!(plan.diagonal && plan.chunk_steps < 149, "{plan}");
            let lengths = Array::row(&[3.0, (plan.chunk_steps - 1 + more) as f64]);
            model.with_lengths(U32, &lengths).check()
        })
    });
}
