//! The layers of `nn` in a graph, and what training changes in them.

use vkseq::DType::{F32, I32};
use vkseq::Graph;
use vkseq::graph::GraphOptions;
use vkseq::nn::{
    BatchNorm, Embedding, GroupNorm, Initialiser, LayerNorm, Linear, RmsNorm, Rnn, RnnSize,
};
use vkseq::ops::{Cell, CellWeights, Random, Recurrent, RecurrentShape};
use vkseq_tests::Tolerance::{Exact, OfLargest, OfTerms};
use vkseq_tests::reference::{self, Stack, finite_differences, gradients};
use vkseq_tests::{Array, assert_close, device_options, on_device, on_device_with};

use super::run;
use crate::recurrent::dropout_masks::masks;

#[test]
fn a_stack_has_lengths_states_dropout_and_all_their_gradients() {
    on_device(|rig| {
        rig.cases([Cell::Lstm, Cell::GRU, Cell::Tanh].repeat(3), |cell| {
            let (steps, batch, layers) = (rig.number(1..=5), rig.number(1..=3), rig.number(1..=3));
            let options = Recurrent::new(cell).bidirectional(rig.coin()).batch_first(rig.coin());
            let projection = (cell == Cell::Lstm && rig.coin()).then_some(3);
            let size = RnnSize::new(4, 5).layers(layers).projection(projection);
            let rnn =
                Rnn::random(&mut Initialiser::new(&rig.device, 0), size, options)?.dropout(0.5);
            let zero = rnn.zero_state(batch)?;
            let x = rig.random(F32, &[steps, batch, 4], -1.0..1.0);
            let lengths = rig.random(I32, &[batch], 0.0..steps as f64 + 1.0);
            let first = [&zero.hidden, zero.cell.as_ref().unwrap_or(&zero.hidden)]
                .map(|part| rig.random(F32, part.shape(), -1.0..1.0));
            // Each result may be one that the loss does not read.
            let is_read = rig.pick(&[
                [true; 3],
                [true, false, false],
                [false, true, false],
                [false, cell != Cell::Lstm, true],
            ]);
            let shapes = [&[steps, batch, rnn.output_width()], first[0].shape(), first[1].shape()];
            let seeds = [0, 1, 2].map(|at| {
                rig.random(F32, shapes[at], if is_read[at] { -1.0..1.0 } else { 0.0..0.0 })
            });
            let parameters = rnn.parameters("");
            let leaves = [&x.tensor, &first[0], &first[1]]
                .into_iter()
                .chain(parameters.iter().map(|(_, weight)| weight.value()));
            let leaves = Vec::from_iter(leaves);
            let got = Vec::from_iter(leaves.iter().map(|leaf| rig.output(F32, leaf.shape())));
            let graph = Graph::build_with(&rig.device, &GraphOptions::default().seed(7), |g| {
                let other = isize::from(options.batch_first);
                let over = rnn.over(g.input(&x).transpose(0, other)).lengths(g.input(&lengths));
                let all = over
                    .first_state(g.input(&first[0]), zero.cell.as_ref().map(|_| g.input(&first[1])))
                    .apply();
                let results = [Some(all.output.transpose(0, other)), Some(all.hidden), all.cell];
                let terms = (0..3)
                    .filter(|&at| is_read[at])
                    .filter_map(|at| Some((results[at]? * &seeds[at].tensor).sum(..)));
                let loss = terms.reduce(|sum, term| sum + term).unwrap();
                leaves
                    .iter()
                    .zip(&got)
                    .for_each(|(&leaf, tensor)| g.output(loss.gradient(leaf), tensor));
            })?;

            for replay in 0..2u32 {
                rig.run(|rec| graph.record(rec))?;
                let shape =
                    RecurrentShape::new(steps, batch, 4, 5).layers(layers).projection(projection);
                let masks =
                    &masks(rig, &shape, &options.dropout((0.5, Random::new(7).counter(replay))))?;
                let traced = leaves
                    .iter()
                    .map(|leaf| Ok(Array::read(leaf)?.traced()))
                    .collect::<vkseq::Result<Vec<_>>>()?;
                let weights =
                    traced[3..].chunks(4 + usize::from(projection.is_some())).map(|all| {
                        let mut weights = CellWeights::new(all[0].clone(), all[1].clone());
                        [weights.bias_ih, weights.bias_hh, weights.weight_hr] =
                            [2, 3, 4].map(|at| all.get(at).cloned());
                        weights
                    });
                let lengths = &lengths.host.map(|length| length as usize).values;
                let results = Stack { weights: &Vec::from_iter(weights), options, lengths, masks }
                    .forward(&traced[0], [&traced[1], &traced[2]]);
                let count = 2 + usize::from(cell.has_cell_state());
                let want =
                    gradients(results.iter().zip(seeds.iter().map(|seed| &seed.host)).take(count));
                for (number, (got, leaf)) in got.iter().zip(&traced).enumerate() {
                    assert_close(
                        &format!("gradient {number}"),
                        got,
                        &want.of(leaf),
                        OfTerms(2e-5, 1.0),
                    );
                }
            }
            Ok(())
        })
    });
}

#[test]
fn layers_that_feed_one_another_become_a_stack_unless_something_is_between_them() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Between {
        Nothing,
        AnotherReader,
        TheLastState,
        AnotherDirection,
        OtherLengths,
    }
    use Between::*;
    on_device_with(&device_options().profile(true), |rig| {
        rig.cases(
            [Nothing, AnotherReader, TheLastState, AnotherDirection, OtherLengths],
            |between| {
                let (mut initialiser, options) =
                    (Initialiser::new(&rig.device, 0), Recurrent::new(Cell::Lstm));
                let lower = Rnn::random(&mut initialiser, RnnSize::new(3, 4).layers(2), options)?;
                let upper = Rnn::random(
                    &mut initialiser,
                    RnnSize::new(4, 4),
                    options.reverse(between == AnotherDirection),
                )?;
                let (x, first) = (
                    rig.random(F32, &[6, 2, 3], -1.0..1.0),
                    rig.random(F32, &[1, 2, 4], -1.0..1.0),
                );
                let [lengths, other] =
                    [[6.0, 3.0], [2.0, 5.0]].map(|own| rig.input(I32, &Array::row(&own)));
                let weight = lower.parameters("").remove(0).1;
                let results = |fusion: bool| {
                    let shapes =
                        [&[6, 2, 4], &[2, 2, 4], &[1, 2, 4], &[6, 2, 3], weight.value().shape()];
                    let got = shapes.map(|shape| rig.output(F32, shape));
                    let graph = Graph::build_with(
                        &rig.device,
                        &GraphOptions::default().fusion(fusion),
                        |g| {
                            let below = lower.over(g.input(&x)).lengths(g.input(&lengths)).apply();
                            let hidden = if between == TheLastState {
                                below.hidden.slice(0, 1..2)
                            } else {
                                g.input(&first)
                            };
                            let lengths =
                                g.input(if between == OtherLengths { &other } else { &lengths });
                            let above = upper
                                .over(below.output)
                                .lengths(lengths)
                                .first_state(hidden, hidden * 2.0)
                                .apply();
                            let y = if between == AnotherReader {
                                above.output + below.output
                            } else {
                                above.output
                            };
                            let loss = y.sin().sum(..) + below.hidden.cos().sum(..);
                            let all = [
                                y,
                                below.cell.unwrap(),
                                above.hidden,
                                loss.gradient(&x.tensor),
                                loss.gradient(weight.value()),
                            ];
                            all.into_iter()
                                .zip(&got)
                                .for_each(|(value, tensor)| g.output(value, tensor));
                        },
                    )?;
                    rig.device.take_profile();
                    graph.run()?;
                    let has_three = rig
                        .device
                        .take_profile()
                        .iter()
                        .any(|span| span.labels.join("/").contains("layer 2"));
                    assert_eq!(has_three, fusion && between == Nothing);
                    vkseq::Result::Ok(got)
                };
                for (fused, plain) in results(true)?.iter().zip(&results(false)?) {
                    assert_close("a result", fused, &Array::read(plain)?, OfLargest(1e-5));
                }
                Ok(())
            },
        )
    });
}

#[test]
fn a_carried_state_goes_on_from_run_to_run() {
    on_device(|rig| {
        let size = RnnSize::new(3, 4).layers(2);
        let lstm =
            Rnn::random(&mut Initialiser::new(&rig.device, 0), size, Recurrent::new(Cell::Lstm))?
                .dropout(0.5);
        let x = rig.random(F32, &[6, 2, 3], -1.0..1.0);
        let [whole, chunked] = [(); 2].map(|()| rig.output(F32, &[6, 2, 4]));
        rig.run(|rec| lstm.frozen()?.call().input(&x).output(&whole).record(rec))?;
        let state = lstm.zero_state(2)?;
        let (chunk, y) = (x.slice(0, ..2)?, chunked.slice(0, ..2)?);
        let graph =
            run(rig, |g| g.output(lstm.over(g.input(&chunk)).state(&state).apply().output, &y))?;
        rig.run(|rec| {
            graph.record_with(rec, &[(&chunk, &x.slice(0, 2..4)?), (&y, &chunked.slice(0, 2..4)?)])
        })?;
        for step in 4..6 {
            let (x, y) = (x.select(0, step)?, chunked.select(0, step)?);
            run(rig, |g| g.output(lstm.over(g.input(&x)).state(&state).apply().output, &y))?;
        }
        assert_close("y", &chunked, &Array::read(&whole)?, OfLargest(1e-5));
        Ok(())
    });
}

#[test]
fn dropout_has_a_new_mask_in_each_run_and_the_same_one_backward() {
    on_device(|rig| {
        let x = rig.input(F32, &Array::full(&[256], 1.0)).tensor;
        let [y, other, d_x] = [(); 3].map(|()| rig.output(F32, &[256]));
        let mut masks = Vec::new();
        for _ in 0..2 {
            let program = Graph::build(&rig.device, |g| {
                let dropped = g.input(&x).dropout(0.5);
                g.output(dropped, &y);
                g.output(g.input(&x).dropout(0.5), &other);
                g.output(dropped.sum(0).gradient(&x), &d_x);
            })?
            .program()?;
            for _ in 0..2 {
                program.submit()?;
                assert_close("d_x", &d_x, &Array::read(&y)?, Exact);
                masks.extend([Array::read(&y)?.values, Array::read(&other)?.values]);
            }
        }
        for (number, mask) in masks.iter().enumerate() {
            assert!((90..166).contains(&mask.iter().filter(|&&kept| kept == 2.0).count()));
            assert!(!masks[..number].contains(mask));
        }
        for (training, is_whole) in [(None, true), (Some(true), false)] {
            let options = GraphOptions::default().training(training);
            Graph::build_with(&rig.device, &options, |g| g.output(g.input(&x).dropout(0.5), &y))?
                .run()?;
            assert_eq!(y.to_vec::<f32>()? == [1.0; 256], is_whole);
        }
        Ok(())
    });
}

/// The mean and the biased variance of each channel of `[batch, 2, length]`.
fn moments(x: &Array) -> [[f64; 2]; 2] {
    let by_channel = x.transposed(0, 1);
    let mean = |of: &dyn Fn(usize, f64) -> f64| {
        [0, 1].map(|channel| {
            by_channel.at(&[channel]).iter().map(|&x| of(channel, x)).sum::<f64>() * 2.0
                / x.values.len() as f64
        })
    };
    let means = mean(&|_, x| x);
    [means, mean(&|channel, x| (x - means[channel]).powi(2))]
}

#[test]
fn a_batch_norm_takes_and_keeps_the_batchs_statistics_only_in_training() {
    on_device(|rig| {
        let [x, seed] = [(); 2].map(|()| rig.random(F32, &[3, 2, 4], 0.0..2.0));
        let [scale, shift] = [(); 2].map(|()| rig.random(F32, &[2], 0.5..1.5));
        let norm = BatchNorm::untrained(&rig.device, 2)?
            .weight(scale.tensor.clone())
            .bias(shift.tensor.clone());
        let normalised = |[x, scale, shift]: [&Array; 3], [mean, variance]: [[f64; 2]; 2]| {
            Array::from_fn(&x.shape, |at| {
                (x[at] - mean[at[1]]) / (variance[at[1]] + 1e-5).sqrt() * scale.values[at[1]]
                    + shift.values[at[1]]
            })
        };
        let leaves = [&x, &scale, &shift];
        let hosts = leaves.map(|leaf| &leaf.host);
        let y = rig.output(F32, x.shape());
        let got = leaves.map(|leaf| rig.output(F32, leaf.shape()));
        run(rig, |g| {
            let normal = norm.apply(g.input(&x));
            let loss = (normal * &seed.tensor).sum(..);
            g.output(normal, &y);
            leaves
                .iter()
                .zip(&got)
                .for_each(|(leaf, tensor)| g.output(loss.gradient(&leaf.tensor), tensor));
            _ = norm.apply(g.input(&seed));
        })?;
        assert_close("y", &y, &normalised(hosts, moments(&x.host)), OfLargest(1e-5));
        let want = finite_differences(&hosts.map(Array::clone), |at| {
            normalised([&at[0], &at[1], &at[2]], moments(&at[0]))
                .zip(&seed.host, |y, seed| y * seed)
                .values
                .iter()
                .sum()
        });
        got.iter()
            .zip(&want)
            .for_each(|(got, want)| assert_close("gradient", got, want, OfTerms(1e-5, 1.0)));

        let mut running = [[0.0; 2], [1.0; 2]];
        for batch in [&x, &seed] {
            let new = moments(&batch.host);
            running = [0, 1].map(|kind| {
                [0, 1].map(|at| {
                    0.9 * running[kind][at] + 0.1 * new[kind][at] * [1.0, 12.0 / 11.0][kind]
                })
            });
        }
        let frozen = norm.frozen()?;
        run(rig, |g| g.output(norm.apply(g.input(&x)), &y))?;
        assert_close("evaluated", &y, &normalised(hosts, running), OfLargest(1e-5));
        Graph::build_with(&rig.device, &GraphOptions::default().training(true), |g| {
            g.output(frozen.apply(g.input(&x)), &y)
        })?
        .run()?;
        assert_close("frozen", &y, &normalised(hosts, running), OfLargest(1e-5));
        assert_close("mean", &norm.mean, &Array::row(&running[0]), OfLargest(1e-6));
        assert_eq!(norm.tensors("").last().unwrap().1.to_vec::<i64>()?, [2]);
        Ok(())
    });
}

#[test]
fn the_other_norms_scale_and_shift_their_axes() {
    on_device(|rig| {
        let x = rig.random(F32, &[2, 4, 4], -1.0..1.0);
        let [scale, shift] = [(); 2].map(|()| rig.random(F32, &[4], 0.5..1.5));
        let [weight, bias] =
            [&scale, &shift].map(|known| vkseq::nn::Parameter::new(known.tensor.clone()));
        let mut instance = GroupNorm::untrained(&rig.device, 4, 4)?;
        (instance.weight, instance.bias) = (weight.clone(), bias.clone());
        let y = rig.output(F32, &[3, 2, 4, 4]);
        run(rig, |g| {
            let x = g.input(&x);
            let others = [RmsNorm::new(weight.clone()).apply(x), instance.apply(x)];
            g.output(
                LayerNorm::new(weight.clone(), Some(bias.clone())).apply(x).stack(&others, 0),
                &y,
            );
        })?;
        let [ones, zeros] = [1.0, 0.0].map(|value| Array::full(&[4], value).constant());
        let normal = reference::layer_norm(&x.host.constant(), &ones, &zeros, 2, 1e-5).plain();
        let scaled = reference::rms_norm(&x.host.constant(), 2, f32::EPSILON.into()).plain();
        let want = Array::from_fn(y.shape(), |at| match at[0] {
            0 => normal[&at[1..]] * scale.host.values[at[3]] + shift.host.values[at[3]],
            1 => scaled[&at[1..]] * scale.host.values[at[3]],
            _ => normal[&at[1..]] * scale.host.values[at[2]] + shift.host.values[at[2]],
        });
        assert_close("y", &y, &want, OfLargest(1e-5));
        Ok(())
    });
}

#[test]
fn a_tied_table_gets_both_gradients_but_none_from_its_padding() {
    on_device(|rig| {
        let embedding =
            Embedding::random(&mut Initialiser::new(&rig.device, 0), 5, 3)?.padding_id(2);
        let decoder = Linear::new(embedding.weight.clone(), None);
        let [ids, targets] =
            [[4, 2, 4, 0], [1, 1, 2, 3]].map(|ids| rig.input(I32, &Array::new(&[4], ids)));
        let d_table = rig.output(F32, &[5, 3]);
        run(rig, |g| {
            let loss = decoder.apply(embedding.apply(g.input(&ids))).cross_entropy(&targets.tensor);
            g.output(loss.gradient(&embedding.weight), &d_table);
        })?;
        let table = Array::read(embedding.weight.value())?;
        let want = finite_differences(std::slice::from_ref(&table), |moved| {
            let rows = Array::from_fn(&[4, 3], |at| {
                let id = ids.host.values[at[0]] as usize;
                if id == 2 { &table } else { &moved[0] }.at(&[id])[at[1]]
            });
            reference::cross_entropy(
                &reference::linear(&rows.constant(), &moved[0].constant(), None),
                &targets.host,
                -100,
            )
            .values[0]
                .value
        });
        assert_close("d_table", &d_table, &want[0], OfLargest(1e-5));
        Ok(())
    });
}
