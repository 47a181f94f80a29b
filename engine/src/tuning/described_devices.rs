//! Records operations for devices that are not here. The recorder refuses any dispatch that needs a
//! feature, threads, shared memory or bindings that the device lacks, so recording is the check.

use crate::ops::*;
use crate::{
    Architecture, Capabilities, DType, Device, DeviceKind, DeviceOptions, FastPath, Recorder,
    Result, Tensor,
};

fn descriptions() -> Vec<Capabilities> {
    let h100 = Capabilities::described("h100").unwrap();
    let large = Capabilities { binding_bytes: 1 << 27, binding_alignment: 256, ..h100 };
    let like = |name: &str| Capabilities { name: name.into(), ..large.clone() };
    let small =
        Capabilities { threads: 256, shared_bytes: 16 << 10, ..like("the least we run on") };
    vec![
        Capabilities::described("radeon").unwrap(),
        Capabilities::described("arc").unwrap(),
        Capabilities { architecture: Architecture::OTHER_GPU, ..like("few registers") },
        Capabilities { subgroup_size: Some(8), cooperative_matrix: Some(8), ..like("8 lanes") },
        Capabilities { subgroup_size: Some(16), kind: DeviceKind::Integrated, ..like("16 lanes") },
        Capabilities { subgroup_size: Some(64), cores: None, ..like("64 lanes") },
        Capabilities { subgroup_size: Some(64), name: "64 lanes, small".into(), ..small.clone() },
        Capabilities { shared_bytes: 16 << 10, ..like("16 KiB shared") },
        Capabilities { cores: Some(8), ..like("8 cores") },
        like("no float atomics or f16").without(FastPath::FloatAtomics).without(FastPath::F16),
        small.without(FastPath::Subgroups).without(FastPath::FloatAtomics),
    ]
}

fn on_every_description<T: std::fmt::Debug>(
    cases: &[T],
    record: fn(&mut Recorder, &T) -> Result<()>,
) {
    let device = Device::new(&DeviceOptions::default()).unwrap();
    for described in descriptions() {
        for case in cases {
            if let Err(error) = record(&mut Recorder::described(&device, &described), case) {
                panic!("{case:?} on {:?}: {error}", described.name);
            }
        }
    }
}

/// Scratch, which takes no memory while nothing is finished.
fn floats(rec: &mut Recorder, shape: &[usize]) -> Tensor {
    rec.scratch(DType::F32, shape).unwrap()
}

#[test]
fn a_kernel_that_does_not_fit_is_refused() {
    let device = Device::new(&DeviceOptions::default()).unwrap();
    let rec = &mut Recorder::described(&device, &Capabilities::default());
    let [x, y] = [(); 2].map(|()| floats(rec, &[1000]));
    let error = copy(rec, &x, &y).unwrap_err().to_string();
    assert!(error.contains("threads") && error.contains("256, over the limit of 128"), "{error}");
}

#[test]
fn recurrent_kernels_fit_on_every_path() {
    use RecurrentPath::{OneWorkgroup, Resident};
    let mut cases = Vec::new();
    for (cell, size) in [Cell::Lstm, Cell::GRU].into_iter().cycle().zip([
        [1, 32],
        [1, 513],
        [7, 100],
        [64, 256],
        [256, 2048],
    ]) {
        let plain = Recurrent::new(cell);
        let halves = plain.precision(Precision::F16).bidirectional(true);
        let forced = [plain.path(OneWorkgroup), plain.path(Resident), halves.path(Resident)];
        cases.extend(
            [plain, halves, plain.norm_hidden(true)]
                .into_iter()
                .chain(forced)
                .map(|options| (size, options)),
        );
    }
    on_every_description(&cases, |rec, &([batch, hidden], options)| {
        let (rows, output) = (options.cell.gates() * hidden, options.directions() * hidden);
        let layer = CellWeights::new(floats(rec, &[rows, output]), floats(rec, &[rows, hidden]));
        let weights = vec![layer; 2];
        let [x, y] = [(); 2].map(|()| floats(rec, &[3, batch, output]));
        let mut saved = Saved::default();
        Recurrence::new(&weights, options).input(&x).output(&y).saved(&mut saved).record(rec)?;
        let gradients = RecurrentGradients::default().x(Gradient::Set(&y));
        recurrent_backward(rec, &x, &weights, &saved, Some(&y), None, &gradients)
    });
}

#[test]
fn products_fit_in_both_precisions() {
    let sizes = [[1, 4096, 1024], [65, 67, 100_000], [4096, 4096, 4096], [700, 50_257, 768]];
    on_every_description(&sizes, |rec, &[m, n, k]| {
        let [a, b, y] = [[m, k], [k, n], [m, n]].map(|shape| floats(rec, &shape));
        [Precision::OfInputs, Precision::F16].into_iter().try_for_each(|precision| {
            let options = Matmul::default().precision(precision);
            matmul(rec, &a, &b, &y, &options)?;
            matmul_backward(rec, &a, &b, &y, Gradient::Set(&a), Gradient::Set(&b), &options)
        })
    });
}

#[test]
fn convolutions_fit_in_both_precisions() {
    let layers =
        [[1, 1, 256, 1], [64, 256, 3, 1], [8, 512, 15, 512], [2, 64, 1, 2], [1, 2, 1001, 1]];
    on_every_description(&layers, |rec, &[batch, channels, taps, groups]| {
        let [x, y] = [(); 2].map(|()| floats(rec, &[batch, channels, 1000]));
        let weight = floats(rec, &[channels, channels / groups, taps]);
        let same = Conv::new(Window::default().before(taps - 1))
            .groups(groups)
            .activation(Activation::Relu);
        let (d_x, d_weight) = (Gradient::Set(&y), Gradient::Set(&weight));
        [same, same.precision(Precision::F16), same.transposed(true)].iter().try_for_each(
            |options| {
                conv(rec, &x, &weight, &y, options)?;
                conv_backward(rec, &x, &weight, &x, d_x, d_weight, Gradient::Skip, options)
            },
        )
    });
}

#[test]
fn attention_fits_at_any_width() {
    let sizes =
        [[1, 128], [9, 1], [250, 44], [4096, 64], [300, 256], [70, crate::limits::HEAD_WIDTH]];
    on_every_description(&sizes, |rec, &[queries, width]| {
        let [q, k] = [[2, 4, queries, width], [2, 2, 3000, width]].map(|shape| floats(rec, &shape));
        [Precision::OfInputs, Precision::F16].into_iter().try_for_each(|precision| {
            attention(rec, &q, &k, &k, &q, &Attention::default().precision(precision))
        })
    });
}

#[test]
fn transforms_and_alignments_fit_up_to_their_limits() {
    on_every_description(&[1, 400, crate::limits::CTC_LABELS], |rec, &width| {
        let (points, logits) = (floats(rec, &[3, width + 1, 2]), floats(rec, &[50, 3, 2000]));
        let (targets, losses) = (rec.scratch(DType::U32, &[3, width])?, floats(rec, &[3]));
        dft(rec, &points, &points, &Dft::new(width + 1))?;
        ctc(rec, &logits, &targets, &losses, Gradient::Set(&logits), &Ctc::default())
    });
}

#[test]
fn the_other_kernels_fit_at_any_width() {
    on_every_description(&[1, 20, 300, 4096, 30_001], |rec, &width| {
        let [x, y] = [(); 2].map(|()| floats(rec, &[300, width]));
        let (row, one) = (x.select(0, 0)?, floats(rec, &[]));
        let (ids, set) = (rec.scratch(DType::U32, &[300])?, Gradient::Set(&y));
        copy(rec, &x.transpose(0, 1)?, &y.reshape(&[width, 300])?)?;
        add(rec, &x, &row, &y, Activation::Gelu)?;
        layer_norm(rec, &x, &y, &LayerNorm::default())?;
        layer_norm_backward(
            rec,
            &x,
            &x,
            set,
            Gradient::Set(&row),
            Gradient::Skip,
            &LayerNorm::default(),
        )?;
        softmax(rec, &x, &y, &Softmax::default())?;
        softmax_backward(rec, &x, &x, set, &Softmax::default())?;
        argmax(rec, &x, &ids, 1)?;
        cross_entropy(rec, &x, &ids, &one, set, &CrossEntropy::default())?;
        scan(rec, &x, &y, &Scan::sum(0))?;
        scan_backward(rec, &x, &x, set, &Scan::product(1))?;
        embedding(rec, &ids, &x, &y, &Embedding::default().bags(Bags::new(&ids)))?;
        embedding_backward(rec, &ids, &x, set, &Embedding::default())?;
        reduce(rec, &x, &row, &Reduce::new(Reduction::Max, &[0]))?;
        linear_recurrence(rec, &x, &x, &y, &LinearRecurrence::default().axis(1))?;
        top_k(rec, &x, Some(&y), None, &Extreme::largest(1))?;
        scatter(rec, &x, &ids, &y, &Indexing::new(IndexKind::Slices(0)))?;
        gradient_norm(rec, &[&x], None, &one)?;
        sgd(rec, &x, &y, &Sgd::new(0.1))
    });
}

/// Windows resets a GPU after 2 s. Each case gives the multiply-adds or reads that it cannot do without.
#[test]
fn work_that_outlasts_its_bytes_is_cut_and_counted() {
    type Case = fn(&mut Recorder) -> Result<usize>;
    let cases: [Case; 10] = [
        |rec| {
            let x = floats(rec, &[1, 2, 1 << 17, 64]);
            attention(rec, &x, &x, &x, &x, &Attention::default()).map(|()| x.len() << 18)
        },
        |rec| {
            let (x, y) = (floats(rec, &[1, 1, 1 << 24]), floats(rec, &[1, 1, (1 << 24) - 16_383]));
            let options = Pool::new(PoolKind::Max, 16_384, Window::default());
            pool(rec, &x, &y, &options)?;
            pool_backward(rec, &x, &y, Gradient::Set(&x), &options).map(|()| 3 * 16_384 * y.len())
        },
        |rec| {
            let x = floats(rec, &[1 << 16, 2039, 2]);
            dft(rec, &x, &x, &Dft::new(2039)).map(|()| 2039 * x.len())
        },
        |rec| {
            let x = rec.scratch(DType::I64, &[1 << 28])?;
            let [a] = Expression::inputs();
            evaluate(rec, &(&a / 3 / 5 / 7 % &a), &[&x], &x).map(|()| 4 * 64 * 8 * x.len())
        },
        |rec| {
            let x = floats(rec, &[1 << 27]);
            top_k(rec, &x, Some(&x), None, &Extreme::largest(0)).map(|()| 16 * 27 * x.len())
        },
        |rec| {
            let (ids, bags) =
                (rec.scratch(DType::U32, &[1 << 26])?, rec.scratch(DType::U32, &[64])?);
            let (table, y) = (floats(rec, &[100, 4096]), floats(rec, &[64, 4096]));
            let options = Embedding::default().bags(Bags::new(&bags));
            embedding(rec, &ids, &table, &y, &options)?;
            embedding_backward(rec, &ids, &y, Gradient::Set(&table), &options)?;
            Ok(2 * 4096 * ids.len())
        },
        |rec| {
            let (logits, losses) = (floats(rec, &[1, 1 << 16, 2]), floats(rec, &[1 << 16]));
            let targets = rec.scratch(DType::U32, &[1 << 16, 2047])?;
            ctc(rec, &logits, &targets, &losses, Gradient::Skip, &Ctc::default())?;
            Ok(2047 * targets.len())
        },
        |rec| {
            let (x, weight) = (floats(rec, &[1, 1, 1 << 25]), floats(rec, &[1, 1, 1 << 16]));
            let y = floats(rec, &[1, 1, (1 << 25) - 65_535]);
            conv(rec, &x, &weight, &y, &Conv::default()).map(|()| weight.len() * y.len())
        },
        |rec| {
            let x = floats(rec, &[1 << 15, 1 << 14]);
            let y = floats(rec, &[1 << 15, 1 << 15]);
            matmul(rec, &x, &x.transpose(0, 1)?, &y, &Matmul::default()).map(|()| y.len() << 14)
        },
        // A step takes about as long as this device takes for 50,000 multiply-adds.
        |rec| {
            let (x, one) = (floats(rec, &[crate::limits::STEPS, 1, 1]), floats(rec, &[1, 1]));
            let layers = vec![CellWeights::new(one.clone(), one); 8];
            Recurrence::new(&layers, Recurrent::new(Cell::Tanh))
                .input(&x)
                .output(&x)
                .record(rec)?;
            Ok(8 * 50_000 * x.len())
        },
    ];
    let device = Device::new(&DeviceOptions::default()).unwrap();
    let slow =
        Capabilities { kind: DeviceKind::Integrated, ..Capabilities::described("h100").unwrap() };
    for (number, case) in cases.into_iter().enumerate() {
        let rec = &mut Recorder::described(&device, &slow);
        let least_seconds = case(rec).unwrap() as f64 / 1e11;
        let (kernel, longest) = rec.estimates().max_by_key(|&(_, time)| time).unwrap();
        assert!(longest.as_secs_f64() < 1.0, "case {number}: {kernel} may take {longest:?}");
        let counted: f64 = rec.estimates().map(|(_, time)| time.as_secs_f64()).sum();
        assert!(counted >= least_seconds, "case {number}: {counted} s for {least_seconds} s");
    }
}
