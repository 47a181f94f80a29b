//! The messages between resident workgroups, with no rescue to hide a wrong one.

use vkseq::ops::{self, Cell, Recurrent, RecurrentPath, RecurrentShape, Reset, Update};
use vkseq::{Capabilities, DType, FastPath, ProgramOptions, Tensor};
use vkseq_tests::{device_options, is_on_cpu, large_gpu, on_device_with};

use super::model::Model;

fn resident(cell: Cell) -> Recurrent<'static> {
    Recurrent::new(cell).path(RecurrentPath::Resident)
}

/// Forward and backward, against the reference. Each case names a part of the variant that it is for.
fn check_on(gpu: Capabilities, cases: &[(Recurrent<'static>, RecurrentShape, &str)]) {
    let options = device_options().plan_like(gpu).resident_in_turn(is_on_cpu()).statistics(true);
    on_device_with(&options, |rig| {
        rig.cases(cases, |&(options, shape, variant)| {
            let model = Model::new(rig, shape, options)?.with_first_state();
            model.check()?;
            let kernels = Vec::from_iter(rig.device.pipelines().into_iter().map(|own| own.kernel));
            let is_meant = |kernel: &&str| !kernel.contains("+rescue") && kernel.contains(variant);
            assert!(kernels.iter().any(is_meant), "{kernels:?}");
            assert!(rig.device.capabilities().has(FastPath::Resident), "it was rescued");
            Ok(())
        })
    });
}

#[test]
fn messages_arrive_with_the_polling_of_each_gpu() {
    for name in Capabilities::DESCRIBED {
        let cases = [
            (resident(Cell::GRU), RecurrentShape::new(9, 1, 5, 4), "forward"),
            (resident(Cell::Lstm), RecurrentShape::new(4, 3, 5, 99), "backward"),
            (
                resident(Cell::GRU).reverse(true),
                RecurrentShape::new(4, 70, 5, 61).f16(true),
                "rnn/",
            ),
        ];
        check_on(Capabilities::described(name).expect("it is described"), &cases);
    }
}

#[test]
fn messages_arrive_where_a_group_has_several_tiles_or_a_part_of_its_weights() {
    let mut gpu = large_gpu();
    gpu.cores = Some(7);
    let cases = [
        (resident(Cell::Tanh), RecurrentShape::new(3, 300, 2, 72), "several_tiles"),
        (resident(Cell::Tanh), RecurrentShape::new(3, 2, 3, 901), "partly_held"),
    ];
    check_on(gpu.clone(), &cases[..1]);
    gpu.cores = Some(15);
    check_on(gpu, &cases[1..]);
}

#[test]
fn messages_and_terms_arrive_at_each_stage() {
    let early = resident(Cell::Gru(Reset::Before, Update::KeepsOld));
    let normalised = resident(Cell::Lstm).norm_hidden(true);
    let mut gpu = large_gpu();
    let cases = [
        (early.reverse(true), RecurrentShape::new(3, 2, 5, 45), "backward"),
        (normalised, RecurrentShape::new(3, 3, 5, 50).projection(21), "backward"),
        (early, RecurrentShape::new(3, 20, 5, 40).f16(true), "rnn/"),
    ];
    check_on(gpu.clone(), &cases);
    gpu.cores = Some(7);
    let in_tiles = resident(Cell::Tanh).norm_hidden(true);
    check_on(gpu, &[(in_tiles, RecurrentShape::new(2, 300, 2, 72), "several_tiles")]);
}

/// The usual poison is the sentinel itself, and would hide a history that was not filled with it.
#[test]
fn a_message_that_has_not_come_is_never_taken_from_what_scratch_held() {
    on_device_with(&device_options(), |rig| {
        let model = Model::new(rig, RecurrentShape::new(5, 2, 8, 160), resident(Cell::Lstm))?;
        let (outputs, mut rec) = (model.outputs(), rig.device.record());
        model.forward(&mut rec, &outputs, None)?;
        let scratch = Tensor::empty(&rig.device, DType::F32, &[rec.scratch_bytes().div_ceil(4)])?;
        rig.device.run(|rec| ops::fill(rec, &scratch, 0.5f32))?;
        rec.finish_with(&ProgramOptions::default().scratch(scratch))?.submit()?.wait()?;
        model.assert_outputs(&outputs)
    });
}
