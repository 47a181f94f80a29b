//! Plans for devices that are not here. The engine's own tests check that their kernels fit too.

use vkseq::ops::{Cell, Precision, Recurrent, RecurrentPath, RecurrentPlan, RecurrentShape};
use vkseq::{Capabilities, FastPath};
use vkseq_tests::large_gpu;

use super::{PATHS, holds_a_part};

fn plan(
    device: &Capabilities,
    [batch, hidden]: [usize; 2],
    options: Recurrent<'_>,
) -> RecurrentPlan {
    RecurrentPlan::new(device, &RecurrentShape::new(100, batch, hidden, hidden), &options)
        .expect("a plan")
}

#[test]
fn a_small_layer_takes_one_workgroup_a_larger_one_resides_and_a_huge_one_goes_step_by_step() {
    let path = |hidden| plan(&large_gpu(), [1, hidden], Recurrent::new(Cell::Lstm)).forward.path;
    assert_eq!([8192, 16, 512].map(path), PATHS);
}

#[test]
fn groups_wait_for_one_another_only_where_they_are_known_to_fit() {
    let with_cores = |cores| {
        let mut device = large_gpu();
        device.cores = cores;
        device
    };
    let lstm = Recurrent::new(Cell::Lstm);
    let unsafe_devices = [with_cores(None), large_gpu().without(FastPath::Resident)];
    for size in [[1, 128], [1, 512], [32, 256], [64, 1024]] {
        for RecurrentPlan { forward, backward, .. } in
            unsafe_devices.iter().map(|device| plan(device, size, lstm))
        {
            assert!(
                forward.path != RecurrentPath::Resident && backward.path != RecurrentPath::Resident
            );
        }
        // A core has at most 2048 threads, and 256 KiB of registers for the weights.
        let RecurrentPlan { forward, backward, .. } = plan(&with_cores(Some(8)), size, lstm);
        for sweep in
            [forward, backward].iter().filter(|sweep| sweep.path == RecurrentPath::Resident)
        {
            assert!(sweep.groups * sweep.threads <= 8 * 2048, "{size:?}: {sweep}");
            let held = 16 * size[1] * size[1] / if holds_a_part(sweep) { 3 } else { 1 };
            assert!(held <= 8 * (256 << 10), "{size:?}: {sweep}");
        }
    }
    let forced = plan(&with_cores(None), [1, 128], lstm.path(RecurrentPath::Resident));
    assert_eq!(forced.forward.path, RecurrentPath::Resident);
}

#[test]
fn weights_that_outgrow_the_registers_stay_resident_in_part() {
    let passes = |hidden| {
        let RecurrentPlan { forward, backward, .. } =
            plan(&large_gpu(), [1, hidden], Recurrent::new(Cell::Lstm));
        [forward, backward].map(|sweep| (sweep.path, holds_a_part(&sweep)))
    };
    assert_eq!(passes(1024), [(RecurrentPath::Resident, false); 2]);
    assert_eq!(passes(1280), [(RecurrentPath::Resident, true); 2]);
}

#[test]
fn f16_is_planned_only_where_it_is_asked_for_and_the_device_has_it() {
    let (lstm, size) = (Recurrent::new(Cell::Lstm), [64, 512]);
    assert!(plan(&large_gpu(), size, lstm.precision(Precision::F16)).f16);
    assert!(!plan(&large_gpu(), size, lstm).f16);
    for path in [FastPath::F16, FastPath::CooperativeMatrix, FastPath::Subgroups] {
        assert!(!plan(&large_gpu().without(path), size, lstm.precision(Precision::F16)).f16);
    }
}

#[test]
fn one_row_takes_f16_where_f32_would_outgrow_the_cache_or_not_repay_its_conversions() {
    let is_f16 = |steps, hidden| {
        let shape = RecurrentShape::new(steps, 1, hidden, hidden).f16(true);
        RecurrentPlan::new(&large_gpu(), &shape, &Recurrent::new(Cell::Lstm)).expect("a plan").f16
    };
    assert_eq!([is_f16(100, 256), is_f16(100, 2048), is_f16(2, 256)], [false, true, true]);
}

#[test]
fn one_step_is_one_dispatch_for_as_many_rows_as_the_cores_read_quickly() {
    let is_one = |(cores, batch, hidden)| {
        let (mut device, shape) = (large_gpu(), RecurrentShape::new(1, batch, hidden, hidden));
        device.cores = cores;
        let plan = RecurrentPlan::new(&device, &shape, &Recurrent::new(Cell::Lstm));
        plan.expect("a plan").one_dispatch
    };
    let quick = [(Some(132), 64, 128), (Some(132), 8, 512), (None, 16, 128), (None, 2, 1024)];
    let slow = [(Some(132), 256, 128), (Some(132), 16, 512), (Some(28), 64, 128), (None, 3, 256)];
    assert_eq!([quick.map(is_one), slow.map(is_one)], [[true; 4], [false; 4]]);
}

#[test]
fn a_plan_says_which_path_why_and_how_much_scratch() {
    let plan = plan(&large_gpu().without(FastPath::Resident), [1, 512], Recurrent::new(Cell::Lstm));
    let text = plan.to_string();
    for part in ["Stepwise", plan.forward.reason, &format!("{} bytes", plan.scratch_bytes)] {
        assert!(!part.is_empty() && text.contains(part), "{part:?} is missing from: {text}");
    }
    // At least the projected inputs of one chunk.
    assert!(plan.scratch_bytes >= plan.chunk_steps * 4 * 512 * 4);
}

#[test]
fn layers_overlap_only_where_they_run_in_one_direction() {
    let shape = RecurrentShape::new(1000, 1, 128, 128).layers(3);
    let is_diagonal = |bidirectional| {
        let options = Recurrent::new(Cell::Lstm).bidirectional(bidirectional);
        RecurrentPlan::new(&large_gpu(), &shape, &options).expect("a plan").diagonal
    };
    assert_eq!([false, true].map(is_diagonal), [true, false]);
}
