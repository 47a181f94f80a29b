//! The same bits on a hundred runs, at sizes where several workgroups share one sum.

use vkseq::DType::{F32, U32};
use vkseq::ops::{
    self, Activation, CrossEntropy, Embedding, Gradient, LayerNorm, Matmul, Scan, Softmax,
};
use vkseq_tests::{device_options, on_device, on_device_with};

#[test]
fn reductions_and_scans_of_long_rows_repeat() {
    on_device(|rig| {
        let (x, targets) =
            (rig.random(F32, &[2, 40_000], -1.0..1.0), rig.random(U32, &[2], 0.0..9.0));
        let full = [(); 5].map(|()| rig.output(F32, x.shape()));
        let [loss, norm] = [(); 2].map(|()| rig.output(F32, &[]));
        rig.assert_repeatable(&Vec::from_iter(full.iter().chain([&loss, &norm])), |rec| {
            ops::scan(rec, &x, &full[0], &Scan::sum(1))?;
            ops::scan(
                rec,
                &x.reshape(&[4000, 20])?,
                &full[1].reshape(&[4000, 20])?,
                &Scan::sum(0),
            )?;
            ops::layer_norm(rec, &x, &full[2], &LayerNorm::default())?;
            ops::softmax(rec, &x, &full[3], &Softmax::default())?;
            let d_logits = Gradient::Set(&full[4]);
            ops::cross_entropy(rec, &x, &targets, &loss, d_logits, &CrossEntropy::default())?;
            ops::gradient_norm(rec, &[&x], None, &norm)
        })
    });
}

#[test]
fn gradients_that_sum_over_many_rows_repeat() {
    on_device_with(&device_options().deterministic(true), |rig| {
        let (x, row) = (rig.random(F32, &[5000, 8], -1.0..1.0), rig.random(F32, &[8], -1.0..1.0));
        let ids = rig.random(U32, &[5000], 0.0..8.0);
        let [d_row, d_weight] = [(); 2].map(|()| rig.output(F32, &[8]));
        let [d_table, product] = [(); 2].map(|()| rig.output(F32, &[8, 8]));
        let (skip, set) = (Gradient::Skip, Gradient::Set);
        rig.assert_repeatable(&[&d_row, &d_weight, &d_table, &product], |rec| {
            ops::mul_backward(rec, &x, &row, &x, skip, set(&d_row), Activation::Gelu)?;
            ops::layer_norm_backward(
                rec,
                &x,
                &x,
                skip,
                set(&d_weight),
                skip,
                &LayerNorm::default(),
            )?;
            ops::embedding_backward(rec, &ids, &x, set(&d_table), &Embedding::default())?;
            ops::matmul(rec, &x.transpose(0, 1)?, &x, &product, &Matmul::default())
        })
    });
}
