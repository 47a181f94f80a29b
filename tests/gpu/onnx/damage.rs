//! A damaged model gives an error or runs. It never panics, hangs or takes much memory.

use vkseq::Tensor;
use vkseq_onnx::{Model, Options};
use vkseq_tests::onnx::{Graph, Message, integer, integers};
use vkseq_tests::{Rig, on_device};

use super::OPSET;
use super::random_graphs::Builder;

/// Whether it could be prepared. One that takes little is also run.
fn try_to_run(rig: &Rig, bytes: Vec<u8>) -> bool {
    let mut model = None;
    let allocated = allocation_counter::measure(|| {
        model = Model::from_bytes(bytes)
            .and_then(|model| model.prepare(&rig.device, &Options::default()))
            .ok()
    });
    assert!(allocated.bytes_max < 512 << 20, "it took {} bytes", allocated.bytes_max);
    let Some(model) = model.filter(|model| model.costs().working_bytes < 1 << 20) else {
        return false;
    };
    let tensors = [model.inputs(), model.outputs()].map(|ports| {
        Vec::from_iter(ports.iter().map(|port| {
            (port.name.as_str(), Tensor::zeros(&rig.device, port.dtype(), &port.shape).unwrap())
        }))
    });
    let [inputs, outputs] = tensors
        .each_ref()
        .map(|all| Vec::from_iter(all.iter().map(|(name, tensor)| (*name, tensor))));
    match rig.run(|rec| model.record(rec, &inputs, &outputs, None)) {
        Ok(()) | Err(vkseq::Error::Fault { .. }) => true,
        Err(error) => panic!("a model that was prepared did not run: {error}"),
    }
}

fn rounds(usual: usize) -> usize {
    std::env::var("VKSEQ_TEST_GRAPHS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn changed_bytes_are_refused_or_run() {
    on_device(|rig| {
        let (mut runs, mut tries) = (0, 0);
        rig.cases(0..rounds(6), |_| {
            let whole = Builder::random(rig, 4).graph.model(OPSET);
            for _ in 0..100 {
                let (mut bytes, at) = (whole.clone(), rig.number(0..=whole.len() - 1));
                bytes[at] = rig.pick(&[0, 1, 0x7f, 0xff, bytes[at] ^ 1 << rig.number(0..=7)]);
                (runs, tries) = (runs + usize::from(try_to_run(rig, bytes)), tries + 1);
            }
            Ok(())
        })?;
        assert!(runs > 0 && runs < tries, "{runs} of {tries} ran");
        Ok(())
    });
}

#[test]
fn every_operator_takes_any_inputs_and_attributes() {
    const NUMBERS: [i64; 14] =
        [0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -3, (1 << 31) - 1, i64::MAX, i64::MIN];
    let attributes = |operator: &str| match operator {
        "Conv" | "ConvTranspose" | "ConvInteger" => {
            &["group", "strides", "dilations", "pads", "output_padding", "output_shape"][..]
        }
        "MaxPool" | "AveragePool" => &[
            "kernel_shape",
            "kernel_shape",
            "kernel_shape",
            "strides",
            "dilations",
            "pads",
            "ceil_mode",
        ],
        "Cast" => &["to"],
        "Transpose" => &["perm"],
        "Shape" => &["start", "end"],
        "GatherND" => &["batch_dims"],
        "GroupNormalization" => &["num_groups"],
        "DFT" => &["axis", "inverse", "onesided"],
        own if own.starts_with("Reduce") || own.ends_with("queeze") || own == "Resize" => &["axes"],
        _ => &["axis"],
    };
    on_device(|rig| {
        let (names, mut runs) =
            (vkseq_onnx::operators().iter().flat_map(|(_, names)| names.iter()), 0);
        rig.cases(names, |operator| {
            for _ in 0..rounds(12) {
                let numbers = |count| Vec::from_iter((0..count).map(|_| rig.pick(&NUMBERS)));
                let mut graph = Graph::default();
                let inputs = Vec::from_iter((0..rig.number(1..=5)).map(|at| {
                    match rig.number(usize::from(at > 0)..=if at == 0 { 1 } else { 4 }) {
                        0 => graph.input(&format!("x{at}"), &rig.shape(0..=4, 1..=3)),
                        1 => graph.weight(
                            &rig.uniform(&rig.shape(0..=4, rig.number(0..=2)..=2), -2.0..2.0),
                        ),
                        2 => graph.ids(&[], &numbers(1)),
                        _ => graph.list(&numbers(rig.number(0..=4))),
                    }
                }));
                let some = attributes(operator).iter().filter(|_| rig.number(0..=3) == 0);
                let some: Vec<Message> = some
                    .map(|name| {
                        if rig.coin() {
                            integer(name, numbers(1)[0])
                        } else {
                            integers(name, &numbers(rig.number(0..=4)))
                        }
                    })
                    .collect();
                let y = graph.node(
                    &operator.replace("microsoft.", "microsoft/"),
                    &Vec::from_iter(inputs.iter().map(String::as_str)),
                    &some,
                );
                graph.output("y", &y);
                runs += usize::from(try_to_run(rig, graph.model(rig.pick(&[10, 11, 13, 23]))));
            }
            Ok(())
        })?;
        assert!(runs > 100, "only {runs} ran");
        Ok(())
    });
}
