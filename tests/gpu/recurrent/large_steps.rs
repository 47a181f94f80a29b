//! Steps whose sums are left to the general product.

use vkseq::DType::I32;
use vkseq::Result;
use vkseq::ops::{Cell, Precision, Recurrent, RecurrentPath, RecurrentShape, Reset, Update};
use vkseq_tests::{Array, Rig, device_options, large_gpu, on_device_with};

use super::model::Model;

/// Where a sweep's barriers are dear, even a small step is large.
fn with_large_steps(test: impl FnOnce(&Rig) -> Result<()>) {
    let mut gpu = large_gpu();
    gpu.cores = Some(1);
    gpu.architecture.costs.barrier *= 10_000;
    on_device_with(&device_options().plan_like(gpu).profile(true), test);
}

fn check(rig: &Rig, model: &Model<'_>) -> Result<()> {
    rig.device.take_profile();
    model.check()?;
    let spans = rig.device.take_profile();
    for kernel in ["rnn/forward_cells", "rnn/backward_cells"] {
        assert!(spans.iter().any(|span| span.kernel.starts_with(kernel)), "no {kernel}");
    }
    Ok(())
}

fn stepwise(cell: Cell) -> Recurrent<'static> {
    Recurrent::new(cell).path(RecurrentPath::Stepwise)
}

/// The products are thin, since tiles compile slowly on a CPU.
#[test]
fn every_kind_of_stage_is_right_aligned_or_not() {
    let (aligned, odd) = (RecurrentShape::new(2, 4, 8, 8), RecurrentShape::new(2, 3, 8, 7));
    let cases = [
        (aligned, stepwise(Cell::Lstm).bidirectional(true)),
        (odd.layers(2), stepwise(Cell::GRU)),
        (odd.projection(5), stepwise(Cell::Lstm).norm_hidden(true)),
        (aligned, stepwise(Cell::Gru(Reset::Before, Update::KeepsOld)).reverse(true)),
        (aligned.f16(true), stepwise(Cell::Lstm)),
        (odd, stepwise(Cell::GRU).precision(Precision::F16).reverse(true)),
    ];
    with_large_steps(|rig| {
        rig.cases(cases, |(shape, options)| check(rig, &Model::new(rig, shape, options)?))
    });
}

#[test]
fn steps_past_the_longest_row_need_no_product() {
    with_large_steps(|rig| {
        let shape = RecurrentShape::new(4, 12, 4, 12);
        let model = Model::new(rig, shape, stepwise(Cell::Lstm).bidirectional(true))?;
        let mut model = model.with_first_state();
        // Longest first, since the padding of the input stays NaN.
        for longest in [2, 0] {
            let lengths = Array::from_fn(&[shape.batch], |at| (at[0] % 3).min(longest) as f64);
            model = model.with_lengths(I32, &lengths);
            check(rig, &model)?;
        }
        Ok(())
    });
}
