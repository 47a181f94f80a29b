use vkseq::DType::{F16, F32, U8};
use vkseq::graph::{GraphOptions, Value};
use vkseq::ops::{self, Attention, Precision};
use vkseq::{Capabilities, DType, FastPath, Graph, Result, Tensor};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::{
    Array, Rig, assert_close, assert_refused, device_options, on_device, on_device_with, reference,
    with_and_without, with_small_bindings,
};

/// The sizes are the queries, the keys, the width of those and that of the values. All else is drawn.
fn check(rig: &Rig, dtype: DType, [queries, keys, width, value_width]: [usize; 4]) -> Result<()> {
    let (batch, key_heads) = (rig.number(1..=2), rig.number(1..=2));
    let heads = key_heads * if queries <= 2 { rig.number(1..=2) } else { rig.number(1..=3) };
    // Heads lie side by side, as a projection leaves them.
    let [q, k, v] =
        [[queries, heads, width], [keys, key_heads, width], [keys, key_heads, value_width]].map(
            |shape| {
                let known = rig.random(dtype, &[&[batch], &shape[..]].concat(), -2.0..2.0);
                (
                    known.tensor.transpose(1, 2).expect("it has four axes"),
                    known.host.transposed(1, 2),
                )
            },
        );
    let mask = rig.pick(&[None, Some(U8), Some(F32), Some(F16)]).map(|dtype| {
        let shape = rig.broadcasting(&[batch, heads, queries, keys]);
        // Far-apart biases make the largest score grow from tile to tile.
        let draw = |_: &[usize]| {
            rig.pick(if dtype == U8 {
                &[0.0, 1.0, 7.0][..]
            } else {
                &[f64::NEG_INFINITY, -30.0, -9.5, -9.0, 0.5]
            })
        };
        let late = |at: &[usize]| {
            if dtype == U8 { 0.0 } else { at.last().map_or(0.0, |&key| (key / 50 % 4 * 8) as f64) }
        };
        rig.input(dtype, &Array::from_fn(&shape, |at| draw(at) + late(at)))
    });
    let options = Attention::default().causal(rig.coin()).past(rig.pick(&[
        0,
        keys.saturating_sub(queries),
        3,
    ]));
    let options =
        options.scale(rig.pick(&[None, Some(-0.25)])).mask(mask.as_ref().map(|mask| &mask.tensor));
    let y = rig.output(rig.pick(&[F32, dtype]), &[batch, heads, queries, value_width]);
    rig.run(|rec| ops::attention(rec, &q.0, &k.0, &v.0, &y, &options))?;
    let bias = |at: &[usize]| match &mask {
        _ if options.causal && at[3] > options.past + at[2] => f64::NEG_INFINITY,
        Some(mask) if mask.tensor.dtype() == U8 => {
            mask.host.values[mask.host.position(at)].min(1.0).ln()
        }
        Some(mask) => mask.host.values[mask.host.position(at)],
        None => 0.0,
    };
    let want = reference::attention(
        [&q.1, &k.1, &v.1],
        options.scale.map_or((width.max(1) as f64).powf(-0.5), f64::from),
        bias,
    );
    assert_close("y", &y, &want, OfLargest(if dtype == F16 { 2e-3 } else { 1e-5 }));
    Ok(())
}

#[test]
fn any_sizes_masks_and_shared_heads_are_right() {
    let sizes = [
        [1, 1, 1, 1],
        [1, 300, 16, 16],
        [2, 9, 600, 131],
        [5, 0, 4, 4],
        [7, 5, 0, 3],
        [37, 230, 12, 7],
        [70, 41, 5, 20],
    ];
    with_and_without(FastPath::Subgroups, |rig| rig.cases(sizes, |sizes| check(rig, F32, sizes)));
}

#[test]
fn halves_are_right() {
    let sizes = [[1, 700, 24, 24], [37, 230, 12, 7], [70, 170, 16, 44], [9, 300, 8, 8]];
    on_device(|rig| rig.cases(sizes, |sizes| check(rig, F16, sizes)));
}

#[test]
fn the_tiles_of_a_large_gpu_are_right() {
    let mut gpu = Capabilities::described("h100").expect("it is described");
    gpu.cores = Some(4);
    on_device_with(&device_options().plan_like(gpu), |rig| {
        let wide = if rig.is_on_cpu() {
            &[][..]
        } else {
            &[
                [130, 333, 64, 64],
                [200, 170, 128, 128],
                [40, 500, 44, 44],
                [33, 70, 256, 200],
                [1, 3000, 128, 128],
            ]
        };
        let sizes = [[130, 190, 8, 12], [1, 900, 16, 16]].iter().chain(wide);
        rig.cases(sizes.flat_map(|&sizes| [(F32, sizes), (F16, sizes)]), |(dtype, sizes)| {
            check(rig, dtype, sizes)
        })
    });
}

#[test]
fn tensors_larger_than_a_binding_are_taken_in_pieces() {
    with_small_bindings(|rig| {
        let queries = rig.device.capabilities().binding_bytes / 16 / 2 + 5;
        rig.cases(0..2, |_| check(rig, F32, [queries, 3, 8, 4]))
    });
}

#[test]
fn nan_shows_and_a_finite_mask_over_all_keys_leaves_them_equal() {
    on_device(|rig| {
        rig.cases(
            [(1, Precision::OfInputs), (9, Precision::OfInputs), (9, Precision::F16)],
            |(queries, precision)| {
                let q = rig.input(
                    F32,
                    &Array::from_fn(
                        &[1, 2, queries, 4],
                        |at| if at[1] == 1 { f64::NAN } else { 0.5 },
                    ),
                );
                let v = rig.input(F32, &Array::from_fn(&[1, 2, 3, 4], |at| at[2] as f64));
                let (mask, y) = (
                    rig.input(F32, &Array::full(&[], f32::MIN.into())),
                    rig.output(F32, &[1, 2, queries, 4]),
                );
                let options = Attention::default().mask(&mask.tensor).precision(precision);
                rig.run(|rec| ops::attention(rec, &q, &v, &v, &y, &options))?;
                assert_close(
                    "y",
                    &y.select(1, 0)?,
                    &Array::full(&[1, queries, 4], 1.0),
                    OfLargest(1e-6),
                );
                assert!(Array::read(&y.select(1, 1)?)?.values.iter().all(|value| value.is_nan()));
                Ok(())
            },
        )
    });
}

#[test]
fn scratch_grows_no_faster_than_the_sequence() {
    on_device(|rig| {
        let mut rec = rig.device.record();
        let x = Tensor::empty(&rig.device, F32, &[1, 2, 4096, 8])?;
        ops::attention(
            &mut rec,
            &x,
            &x,
            &x,
            &Tensor::empty(&rig.device, F32, x.shape())?,
            &Attention::default(),
        )?;
        assert!(rec.scratch_bytes() <= 32 * size_of::<f32>() * x.len(), "{}", rec.scratch_bytes());
        Ok(())
    });
}

#[test]
fn bad_arguments_are_named() {
    on_device(|rig| {
        let [q, k, wide] = [[1, 4, 2, 8], [1, 3, 2, 8], [1, 1, 1, 1028]]
            .map(|shape| rig.random(F32, &shape, 0.0..1.0).tensor);
        let run = |[q, k, v, y]: [&Tensor; 4], options: Attention<'_>| {
            rig.run(|rec| ops::attention(rec, q, k, v, y, &options))
        };
        assert_refused(
            run([&q, &k, &k, &q], Attention::default()),
            &["`k` has 3 heads", "4 of `q`"],
        );
        assert_refused(run([&q, &q, &k, &q], Attention::default()), &["`v` has shape"]);
        assert_refused(run([&q; 4], Attention::default().mask(&k)), &["`mask`", "[1, 4, 2, 2]"]);
        assert_refused(run([&q; 4], Attention::default().scale(f32::NAN)), &["`scale`"]);
        assert_refused(run([&wide; 4], Attention::default()), &["width of a head", "1028"]);
        Ok(())
    });
}

type Layer = for<'g> fn([Value<'g>; 3], Value<'g>) -> Value<'g>;

/// Each with a scale of 0.5, and hiding the keys where its mask is negative.
const LAYERS: [Layer; 4] = [
    |[q, k, v], mask| q.attention(k, v, mask.ge(0.0), Attention::default().scale(0.5)),
    |[q, k, v], mask| {
        (q.matmul(k.transpose(2, 3)) / 2.0)
            .masked_fill(mask.lt(0.0), f32::NEG_INFINITY)
            .softmax(-1)
            .matmul(v)
    },
    |[q, k, v], mask| {
        ((q * 0.25).matmul(k.transpose(2, 3) * 2.0) + mask.minimum(0.0) * 1e30).softmax(3).matmul(v)
    },
    |[q, k, v], mask| {
        let scores =
            q.flatten(0, 1).matmul(k.flatten(0, 1).transpose(1, 2)).reshape(&[2, 3, 6, 5]) * 0.5;
        mask.ge(0.0)
            .if_else(scores, f32::MIN)
            .softmax(-1)
            .flatten(0, 1)
            .matmul(v.flatten(0, 1))
            .reshape(&[2, 3, 6, 4])
    },
];

#[test]
fn a_graph_finds_attention_that_is_written_out_and_derives_it() {
    on_device(|rig| {
        let inputs = [6, 5, 5].map(|rows| rig.random(F32, &[2, 3, rows, 4], -2.0..2.0));
        let mask = rig.input(
            F32,
            &Array::from_fn(&[2, 1, 1, 5], |at| if at[3] == at[0] + 1 { -1.0 } else { 1.0 }),
        );
        let bias = |at: &[usize]| if at[3] == at[0] + 1 { f64::NEG_INFINITY } else { 0.0 };
        let want = reference::attention(inputs.each_ref().map(|input| &input.host), 0.5, bias);
        let mut gradients = Vec::new();
        rig.cases(0..LAYERS.len(), |layer| {
            // A view might take a dispatch of its own.
            let y = Tensor::empty(&rig.device, F32, &[2, 3, 6, 4])?;
            let d_q = rig.output(F32, y.shape());
            let build = |derives: bool| {
                Graph::build_with(&rig.device, &GraphOptions::default(), |g| {
                    let all = inputs.each_ref().map(|input| g.input(&input.tensor));
                    let result = LAYERS[layer](all, g.input(&mask.tensor));
                    if derives {
                        g.output(result.sin().sum(..).gradient(all[0]), &d_q)
                    } else {
                        g.output(result, &y)
                    }
                })
            };
            let (forward, backward) = (build(false)?, build(true)?);
            rig.run(|rec| forward.record(rec).and_then(|()| backward.record(rec)))?;
            assert_close("y", &y, &want, OfLargest(1e-5));
            assert!(forward.footprint().dispatches <= 2, "{:?}", forward.footprint());
            gradients.push(Array::read(&d_q)?);
            assert_close("d_q", &d_q, &gradients[0], OfLargest(1e-5));
            Ok(())
        })
    });
}
