use vkseq::DType::{F32, U32};
use vkseq::nn::{Accumulate, Embedding, Initialiser, Linear, Parameter, Rnn, RnnSize};
use vkseq::ops::{Cell, CellWeights, Gradient, Random, Recurrent, RecurrentGradients, Saved};
use vkseq::{Result, limits};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

#[test]
fn a_tied_table_gets_the_gradients_of_both_its_layers() {
    on_device(|rig| {
        let table = Parameter::new(rig.input(F32, &Array::new(&[3, 2], [1, 2, 3, 4, 5, 6])).tensor);
        let (embedding, decoder) =
            (Embedding::new(table.clone()), Linear::new(table.clone(), None));
        let ids = rig.input(U32, &Array::row(&[2.0]));
        let d_y = rig.input(F32, &Array::new(&[1, 3], [1, 0, -2]));
        let [x, d_x] = [(); 2].map(|()| rig.output(F32, &[1, 2]));
        let y = rig.output(F32, &[1, 3]);
        rig.run(|rec| {
            embedding.forward(rec, &ids, &x)?;
            decoder.forward(rec, &x, &y)?;
            decoder.backward(rec, &x, &d_y, Gradient::Set(&d_x), Accumulate::Set)?;
            embedding.backward(rec, &ids, &d_x, Accumulate::Add)?;
            decoder.backward(rec, &x, &d_y, Gradient::Skip, Accumulate::Skip)?;
            embedding.clone().padding_id(2).backward(rec, &ids, &d_x, Accumulate::Add)
        })?;
        assert_close("y", &y, &Array::new(&[1, 3], [17, 39, 61]), Exact);
        let expected = Array::new(&[3, 2], [5, 6, 0, 0, -10 - 9, -12 - 10]);
        assert_close("gradient", &table.gradient()?, &expected, Exact);
        Ok(())
    });
}

#[test]
fn each_gradient_of_a_stack_reaches_its_own_parameter_and_micro_batches_add() {
    on_device(|rig| {
        let (size, options) =
            (RnnSize::new(3, 4).layers(2), Recurrent::new(Cell::GRU).bidirectional(true));
        let rnn = Rnn::random(&mut Initialiser::new(&rig.device, 1), size, options)?;
        let x = rig.random(F32, &[3, 2, 3], -1.0..1.0);
        let d_y = rig.random(F32, &[3, 2, 8], -1.0..1.0);
        let (y, mut saved) = (rig.output(F32, &[3, 2, 8]), Saved::default());
        let forward =
            rig.program(|rec| rnn.call().input(&x).output(&y).saved(&mut saved).record(rec))?;
        let loss = || -> Result<f64> {
            forward.submit()?.wait()?;
            Ok(Array::read(&y)?.zip(&d_y.host, |y, d_y| y * d_y).values.iter().sum())
        };
        loss()?;
        for accumulate in [Accumulate::Set, Accumulate::Add, Accumulate::Skip] {
            let none = RecurrentGradients::default();
            rig.run(|rec| rnn.backward(rec, &x, &saved, Some(&d_y), None, &none, accumulate))?;
        }

        for (name, parameter) in rnn.parameters("") {
            let (weights, gradient) =
                (Array::read(parameter.value())?, Array::read(&parameter.gradient()?)?);
            let direction = rig.uniform(&weights.shape, -1.0..1.0);
            let loss_at = |step: f64| {
                let moved = weights.zip(&direction, |weight, along| weight + step * along);
                parameter
                    .value()
                    .write(&Vec::from_iter(moved.values.iter().map(|&value| value as f32)))?;
                loss()
            };
            let slope = (loss_at(1e-2)? - loss_at(-1e-2)?) / 2e-2;
            loss_at(0.0)?;
            let twice: f64 =
                gradient.zip(&direction, |gradient, along| gradient * along).values.iter().sum();
            assert!((twice / 2.0 - slope).abs() < 1e-3, "{name}: {twice} is not twice {slope}");
        }
        Ok(())
    });
}

#[test]
fn chunks_through_one_state_give_the_whole_sequence() {
    on_device(|rig| {
        let size = RnnSize::new(3, 6).layers(2).projection(4);
        let lstm =
            Rnn::random(&mut Initialiser::new(&rig.device, 1), size, Recurrent::new(Cell::Lstm))?;
        let (x, state) = (rig.random(F32, &[7, 2, 3], -1.0..1.0), lstm.zero_state(2)?);
        let [whole, chunked] = [(); 2].map(|()| rig.output(F32, &[7, 2, lstm.output_width()]));
        rig.run(|rec| {
            lstm.call().input(&x).output(&whole).record(rec)?;
            [0..3, 3..4, 4..7].into_iter().try_for_each(|steps| {
                let (x, y) = (x.slice(0, steps.clone())?, chunked.slice(0, steps)?);
                lstm.call().input(&x).output(&y).state(&state).record(rec)
            })
        })?;
        assert_close("y", &chunked, &Array::read(&whole)?, OfLargest(1e-6));
        Ok(())
    });
}

#[test]
fn first_weights_follow_the_seed_and_fill_pytorchs_range() {
    on_device(|rig| {
        let draw = |seed| {
            let linear = Linear::random(&mut Initialiser::new(&rig.device, seed), 100, 50)?;
            linear.weight.value().to_vec::<f32>()
        };
        let weights = draw(1)?;
        assert_eq!(weights, draw(1)?);
        assert_ne!(weights, draw(2)?);
        let ends = [f32::min, f32::max].map(|end| weights.iter().copied().fold(0.0, end).abs());
        assert!(ends.iter().all(|end| (0.099..=0.1).contains(end)), "{ends:?}");
        Ok(())
    });
}

#[test]
fn a_stack_past_the_limits_is_refused_before_anything_is_allocated() {
    let device = vkseq::Device::new(&vkseq_tests::device_options()).unwrap();
    let random =
        |size| Rnn::random(&mut Initialiser::new(&device, 1), size, Recurrent::new(Cell::Lstm));
    assert_refused(random(RnnSize::new(1, limits::HIDDEN + 1)), &["hidden size", "16385"]);
    assert_refused(random(RnnSize::new(1, 1).layers(0)), &["layers"]);
    assert_eq!(device.usage().pipelines, 0);
}

#[test]
fn a_stack_drops_anew_in_each_replay_the_same_backward_and_nothing_when_frozen() {
    on_device(|rig| {
        // Each layer passes a positive input on, so the output is the mask, and so is the gradient.
        let identity = Array::from_fn(&[32, 32], |at| f64::from(at[0] == at[1]));
        let [same, none] =
            [&identity, &identity.map(|_| 0.0)].map(|own| rig.input(F32, own).tensor);
        let options = Recurrent::new(Cell::Relu).dropout((0.5, Random::new(1)));
        let rnn = Rnn::new(&vec![CellWeights::new(same, none); 2], options)?;
        let ones = rig.input(F32, &Array::full(&[2, 1, 32], 1.0));
        let ([y, d_x], mut saved) =
            ([(); 2].map(|()| rig.output(F32, ones.shape())), Saved::default());
        let step = rig.program(|rec| {
            rnn.call().input(&ones).output(&y).saved(&mut saved).record(rec)?;
            let wanted = RecurrentGradients::default().x(Gradient::Set(&d_x));
            rnn.backward(rec, &ones, &saved, Some(&ones), None, &wanted, Accumulate::Skip)
        })?;
        let mut masks = Vec::new();
        for _ in 0..3 {
            step.submit()?.wait()?;
            let mask = y.to_vec::<f32>()?;
            assert_eq!(d_x.to_vec::<f32>()?, mask);
            assert!(mask.contains(&0.0) && mask.contains(&2.0) && !masks.contains(&mask));
            masks.push(mask);
        }
        let frozen = rnn.frozen()?;
        rig.run(|rec| frozen.call().input(&ones).output(&y).record(rec))?;
        assert_eq!(y.to_vec::<f32>()?, [1.0; 64]);
        Ok(())
    });
}
