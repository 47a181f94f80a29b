//! The harness must fail a test that deserves it.

use vkseq::DType::F32;
use vkseq::{Tensor, ops};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::{Array, assert_close, on_device};

#[test]
#[should_panic(expected = "y[1, 0] is NaN; expected 2e0")]
fn an_element_that_was_never_written_is_named() {
    on_device(|rig| {
        let y = rig.output(F32, &[2, 3]);
        rig.run(|rec| ops::fill(rec, &y.select(0, 0)?, 2f32))?;
        assert_close("y", &y, &Array::full(&[2, 3], 2.0), OfLargest(1e-5));
        Ok(())
    });
}

#[test]
#[should_panic(expected = "d_x[0] is 0e0; expected 1e-3")]
fn small_values_are_held_to_their_own_size() {
    on_device(|rig| {
        let zeros = rig.input(F32, &Array::full(&[2], 0.0));
        assert_close("d_x", &zeros, &Array::full(&[2], 1e-3), OfLargest(2e-2));
        Ok(())
    });
}

#[test]
#[should_panic(expected = "a write at the input")]
fn a_write_where_none_belongs_is_found() {
    on_device(|rig| {
        let x = rig.random(F32, &[5], 0.0..1.0);
        rig.run(|rec| ops::fill(rec, &x.slice(0, 4..)?, 2f32))
    });
}

#[test]
#[should_panic(expected = "buffers outlived the test")]
fn a_leaked_tensor_is_found() {
    let mut kept = Vec::new();
    on_device(|rig| Tensor::empty(&rig.device, F32, &[1]).map(|tensor| kept.push(tensor)));
}
