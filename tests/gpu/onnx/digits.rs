//! No value passes through a type that is too narrow for it, with fusion or without.

use std::f64::consts::PI;

use vkseq::DType;
use vkseq::ops::Precision;
use vkseq_onnx::ElementType::{self, BF16, F16, F32, F64, I8, I32, I64, U8, U64};
use vkseq_onnx::Options;
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::onnx::{Graph, float, integer};
use vkseq_tests::reference::onnx::{Typed, number_of};
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::checked::Checked;
use super::{assert_fails, prepare, run_frame};

fn floats(element_type: ElementType, shape: &[usize], values: &[f64]) -> Typed {
    Typed::floats(element_type, &Array::row(values).reshaped(shape)).rounded()
}

fn cast(graph: &mut Graph, value: &str, to: ElementType) -> String {
    graph.node("Cast", &[value], &[integer("to", number_of(to))])
}

/// `$0` is an input, and the constants follow it.
fn of_formula(formula: &str, x: &Typed, constants: &[Typed]) -> Checked {
    let mut model = Checked::default();
    let mut names = vec![model.input(x)];
    names.extend(constants.iter().map(|own| model.graph.constant(own)));
    let y = model.graph.formula(formula, &Vec::from_iter(names.iter().map(String::as_str)));
    model.graph.output("y", &y);
    model
}

#[test]
fn squares_and_sums_in_f16_neither_overflow_nor_vanish() {
    let formulas = [
        "Div $0 Sqrt ReduceSum Mul $0 $0",
        "Div $0 Sqrt ReduceSumSquare $0",
        "Log ReduceSum Pow $0 $1",
        "Sqrt Sub ReduceMean Mul $0 $0 Mul ReduceMean $0 ReduceMean $0",
        "Div Sub $0 ReduceMean $0 Sqrt ReduceMean Pow Sub $0 ReduceMean $0 $1",
        "Div Mul $0 $0 ReduceMax Abs $0",
    ];
    on_device(|rig| {
        rig.cases(formulas, |formula| {
            [900.0, 1e-4].into_iter().try_for_each(|size| {
                let x = Typed::floats(F16, &rig.uniform(&[3, 40], -size..size));
                of_formula(formula, &x, &[floats(F16, &[], &[2.0])]).check(rig)
            })
        })
    });
}

#[test]
fn a_scale_is_folded_only_into_weights_that_can_hold_it() {
    // The size of the data, of the weights and of each scale.
    let sizes = [[1e-3, 900.0, 200.0], [900.0, 1e-3, 1e-3], [1e-3, 10.0, 100.0]];
    let formulas = ["Mul MatMul $0 $1 $2", "MatMul Mul $0 $2 $1", "Mul Mul MatMul $0 $1 $2 $2"];
    on_device(|rig| {
        for (formula, [data, weight, scale]) in
            formulas.into_iter().zip(sizes).chain([(formulas[0], sizes[1])])
        {
            println!("{formula}: {data}, {weight}, {scale}");
            let model = |own| {
                let drawn = |shape: &[usize], size| {
                    Typed::floats(own, &rig.uniform(shape, size / 2.0..size)).rounded()
                };
                of_formula(
                    formula,
                    &drawn(&[2, 8], data),
                    &[drawn(&[8, 8], weight), floats(own, &[], &[scale])],
                )
            };
            model(F16).check(rig)?;
            model(F32).check_within(rig, &Options::default().precision(Precision::F16), 4e-3)?;
        }
        let mut model = Checked::default();
        let x = model.input(&floats(F16, &[1, 1, 2], &[1e-3, -2e-3]));
        let weight = model.graph.constant(&floats(F16, &[1, 1, 1], &[1000.0]));
        let [one, zero, variance] =
            [1.0, 0.0, 1e-4].map(|own| model.graph.constant(&floats(F16, &[1], &[own])));
        let product = model.graph.node("Conv", &[&x, &weight], &[]);
        let y =
            model.graph.node("BatchNormalization", &[&product, &one, &zero, &zero, &variance], &[]);
        model.graph.output("y", &y);
        model.check(rig)
    });
}

#[test]
fn a_cast_there_and_back_rounds() {
    on_device(|rig| {
        rig.cases([(F16, 1.0 + 1.0 / 1024.0), (BF16, 1.0), (I8, 1.0)], |(through, rounded)| {
            let mut graph = Graph::default();
            graph.input("x", &[1]);
            let narrow = cast(&mut graph, "x", through);
            let y = cast(&mut graph, &narrow, F32);
            graph.output("y", &y);
            let x = rig.input(DType::F32, &Array::row(&[1.0012]));
            let y = run_frame(rig, &prepare(rig, &graph, &Options::default()), &[x], None)?;
            assert_close("y", &y[0], &Array::row(&[rounded]), OfLargest(1e-7));
            Ok(())
        })
    });
}

#[test]
fn an_exported_atan2_is_right_on_the_axes() {
    let mut graph = Graph::default();
    let [y, x] = ["y", "x"].map(|name| graph.input(name, &[7]));
    let (zero, angle) = (graph.number(0.0), graph.formula("Atan Div y x", &[]));
    let [forward, backward] =
        ["Add", "Sub"].map(|turn| graph.formula(&format!("{turn} $0 {PI}"), &[&angle]));
    let [is_upper, is_left] =
        [("Greater", &y), ("Less", &x)].map(|(test, own)| graph.node(test, &[own, &zero], &[]));
    let turned = graph.node("Where", &[&is_upper, &forward, &backward], &[]);
    let angle = graph.node("Where", &[&is_left, &turned, &angle], &[]);
    graph.output("angle", &angle);
    let points = [[0.0, 0.0, 0.0, 2.0, -2.0, 1.0, -1.0], [0.0, 1.0, -1.0, 0.0, 0.0, -3.0, -3.0]]
        .map(|own| Array::row(&own));
    on_device(|rig| {
        rig.cases([true, false], |fuses| {
            let model = prepare(rig, &graph, &Options::default().fusion(fuses));
            let angle = run_frame(
                rig,
                &model,
                &points.each_ref().map(|own| rig.input(DType::F32, own)),
                None,
            )?;
            assert_close(
                "angle",
                &angle[0],
                &points[0].zip(&points[1], f64::atan2),
                OfLargest(1e-5),
            );
            Ok(())
        })
    });
}

#[test]
fn quantised_data_is_rounded_on_either_side_of_a_product() {
    on_device(|rig| {
        rig.cases([false, true], |is_weight_left| {
            let mut model = Checked::default();
            // Far from the middle between two steps, where f32 may round the other way.
            let steps = Array::from_fn(&[6, 6], |at| {
                [-100.0, 155.0, 0.3, -7.7, 21.2, 99.8][(at[0] + at[1]) % 6] / 64.0
            });
            let x = model.input(&Typed::floats(F32, &steps));
            let weight =
                model.graph.constant(&Typed::floats(I8, &rig.uniform(&[6, 6], -127.0..127.0)));
            let [data, scale, zero] = model.graph.node_of("DynamicQuantizeLinear", &[&x], &[]);
            let inputs = if is_weight_left {
                [&weight, &data, "", &zero]
            } else {
                [&data, &weight, &zero, ""]
            };
            let sums = model.graph.node("MatMulInteger", &inputs, &[]);
            let sums = cast(&mut model.graph, &sums, F32);
            let y = model.graph.formula("Mul $0 $1", &[&sums, &scale]);
            model.graph.output("y", &y);
            model.check(rig)
        })
    });
}

#[test]
fn operands_of_two_types_keep_their_digits() {
    on_device(|rig| {
        let bases = Typed::integers(I64, &[3], &[3, 4097, -5]);
        of_formula("Pow $0 $1", &bases, &[floats(F32, &[], &[3.0])]).check(rig)?;
        let hashes = Typed::integers(U64, &[3], &[u64::MAX, 1 << 63, 12_345]);
        for formula in ["Div $0 $1", "Max $0 $1", "Div Mul $0 $0 $1"] {
            of_formula(formula, &hashes, &[Typed::integers(U64, &[], &[1_000_003])]).check(rig)?;
        }
        let mut model = Checked::default();
        let x = model.input(&floats(F16, &[1, 2], &[3.0, 4.0]));
        let scale = model.graph.constant(&floats(F32, &[2], &[1e6, 1e-9]));
        let y = model.graph.node("RMSNormalization", &[&x, &scale], &[]);
        model.graph.output("y", &y);
        model.check(rig)
    });
}

#[test]
fn f64_is_refused_where_f32_cannot_stand_for_it() {
    let with = |input: ElementType, formula: &str, constant: f64, output: ElementType| {
        let mut model = Checked::default();
        let x = model.input(&floats(input, &[2], &[1.5, 3.0]));
        let (x, constant) =
            (cast(&mut model.graph, &x, F64), model.graph.constant(&floats(F64, &[], &[constant])));
        let y = model.graph.formula(formula, &[&x, &constant]);
        let y = cast(&mut model.graph, &y, output);
        model.graph.output("y", &y);
        model
    };
    on_device(|rig| {
        with(F32, "Sqrt Add Mul $0 $0 $1", 0.1, F32).check(rig)?;
        let refused = [
            (with(F64, "Mul $0 $1", 2.0, F32), "(Mul)"),
            (with(F32, "Log Max $0 $1", 1e-300, F32), "(Max)"),
            (with(F32, "Sub Add $0 $1 $1", 1.7e9, F32), "(Add)"),
            (with(F32, "Floor Div $0 $1", 0.1, F32), "(Floor)"),
            (with(F32, "Mul $0 $1", 0.1, F64), "(Mul)"),
        ];
        for (model, node) in &refused {
            assert_fails(model.prepare(rig, &Options::default()), &[node, "f64"]);
        }
        refused[0].0.check_with(rig, &Options::default().narrow_f64(true))
    });
}

#[test]
fn an_integer_that_does_not_fit_its_tensor_or_its_port_is_a_fault() {
    let mut graph = Graph::default();
    graph.typed_input("x", number_of(U8), &[1]);
    let wide = cast(&mut graph, "x", I64);
    let factor = graph.list(&[1 << 24]);
    let y = graph.formula("Mul $0 $1", &[&wide, &factor]);
    graph.output("y", &y);
    on_device(|rig| {
        let model = prepare(rig, &graph, &Options::default());
        let run = |x: f64| {
            let (x, y) = (rig.input(DType::I32, &Array::row(&[x])), rig.output(DType::I32, &[1]));
            rig.run(|rec| model.record(rec, &[("x", &x)], &[("y", &y)], None))?;
            y.to_vec::<i32>()
        };
        assert_eq!(run(100.0)?, [100 << 24]);
        assert_refused(run(300.0), &["300", "`x` to fit u8"]);
        assert_refused(run(200.0), &["`y` to fit i32"]);
        Ok(())
    });
}

#[test]
fn a_product_of_integers_is_scaled_exactly_or_refused() {
    on_device(|rig| {
        let with = |own, alpha| {
            let mut model = Checked::default();
            let x = model.input(&Typed::integers(own, &[1, 1], &[4099]));
            let y = model.graph.node("Gemm", &[&x, &x], &[float("alpha", alpha)]);
            model.graph.output("y", &y);
            model
        };
        assert_fails(with(I64, 0.3).prepare(rig, &Options::default()), &["Gemm", "i64"]);
        with(I32, 3.0).check(rig)
    });
}
