//! Work that needs more than 65535 workgroups, which is all that one axis of a grid may have.

use vkseq::DType::{F32, I32, U32};
use vkseq::ops::{self, Activation, Embedding, Matmul, Scan};
use vkseq::{Result, Tensor};
use vkseq_tests::{Rig, on_device};

/// Odd, so that no kernel can take several elements at a time.
const LEN: usize = 4097 * 4097;

/// Small whole numbers, with a period that no grid has.
fn value(at: usize) -> f32 {
    (at % 1009) as f32
}

fn numbered(rig: &Rig, len: usize) -> Result<Tensor> {
    Tensor::from_slice(&rig.device, &Vec::from_iter((0..len).map(value)), &[len])
}

#[track_caller]
fn assert_each(got: &Tensor, want: impl Fn(usize) -> f32) -> Result<()> {
    let wrong = got.to_vec::<f32>()?.into_iter().enumerate().find(|&(at, got)| got != want(at));
    assert_eq!(wrong, None, "expected {:?}", wrong.map(|(at, _)| want(at)));
    Ok(())
}

#[test]
fn copies_casts_sums_and_lookups_reach_every_element() {
    on_device(|rig| {
        let (x, y) = (numbered(rig, LEN)?, rig.output(F32, &[LEN]));
        rig.run(|rec| ops::copy(rec, &x.flip(0)?, &y))?;
        assert_each(&y, |at| value(LEN - 1 - at))?;
        rig.run(|rec| ops::add(rec, &x, &x, &y, Activation::Relu))?;
        assert_each(&y, |at| 2.0 * value(at))?;

        let (ids, table) = (rig.output(U32, &[LEN]), numbered(rig, 1009)?.flip(0)?);
        rig.run(|rec| {
            ops::copy(rec, &x, &ids)?;
            let (table, y) = (table.reshape(&[1009, 1])?, y.reshape(&[LEN, 1])?);
            ops::embedding(rec, &ids, &table, &y, &Embedding::default())
        })?;
        assert_each(&y, |at| 1008.0 - value(at))
    });
}

#[test]
fn a_transposition_reaches_every_plane() {
    on_device(|rig| {
        let shape = [65_537, 16, 16];
        let (x, y) = (numbered(rig, 65_537 * 256)?.reshape(&shape)?, rig.output(F32, &shape));
        rig.run(|rec| ops::copy(rec, &x.transpose(1, 2)?, &y))?;
        assert_each(&y, |at| value(at / 256 * 256 + at % 16 * 16 + at / 16 % 16))
    });
}

#[test]
fn reductions_scans_and_products_reach_every_row() {
    on_device(|rig| {
        let rows = LEN / 2;
        let (x, y) = (numbered(rig, 2 * rows)?.reshape(&[rows, 2])?, rig.output(F32, &[rows, 2]));
        rig.run(|rec| ops::scan(rec, &x, &y, &Scan::sum(1)))?;
        assert_each(&y, |at| (at / 2 * 2..=at).map(value).sum())?;

        let (places, y) = (rig.output(I32, &[rows]), y.slice(1, ..1)?);
        rig.run(|rec| {
            ops::argmax(rec, &x, &places, 1)?;
            ops::copy(rec, &places.reshape(y.shape())?, &y)
        })?;
        assert_each(&y, |row| (value(2 * row + 1) > value(2 * row)).into())?;

        let weights = Tensor::from_slice(&rig.device, &[1f32, 3.0], &[2, 1])?;
        rig.run(|rec| ops::matmul(rec, &x, &weights, &y, &Matmul::default()))?;
        assert_each(&y, |row| value(2 * row) + 3.0 * value(2 * row + 1))
    });
}
