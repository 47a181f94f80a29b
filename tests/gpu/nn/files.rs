use std::fs;

use serde_json::json;
use vkseq::DType::{F16, F32, I32, I64, U8, U32};
use vkseq::nn::{Embedding, Linear, Rnn, Weights, serialize};
use vkseq::{Error, limits};
use vkseq_tests::Tolerance::Exact;
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::File;

#[test]
fn unaligned_floats_of_every_precision_become_f32() {
    let file = File::default()
        .with_bytes("flag", "BOOL", &[2], &[1, 0])
        .with_bytes("bf16", "BF16", &[2], &[0xc0, 0x3f, 0x00, 0xc0])
        .with_bytes("f16", "F16", &[2], &[0x00, 0x3e, 0x00, 0xc0])
        .with_bytes("f64", "F64", &[2], &[1.5f64.to_le_bytes(), (-2f64).to_le_bytes()].concat())
        .with("f32", &Array::row(&[1.5, -2.0]));
    on_device(|rig| {
        for name in ["bf16", "f16", "f32", "f64"] {
            let parameter = file.open()?.parameter(&rig.device, name, &[2])?;
            assert_eq!(parameter.value().to_vec::<f32>()?, [1.5, -2.0], "{name}");
        }
        assert_refused(file.open()?.floats("flag"), &["`flag` is BOOL", "F32"]);
        Ok(())
    });
}

#[test]
fn a_tied_name_that_was_dropped_on_saving_is_found() {
    on_device(|rig| {
        let table = rig.uniform(&[5, 3], -1.0..1.0).rounded(F32);
        let file = File::default()
            .with("decoder.weight", &table)
            .with_metadata(json!({"embedding.weight": "decoder.weight", "format": "pt"}));
        let embedding = Embedding::load(&rig.device, &file.open()?, "embedding")?;
        assert_close("weight", embedding.weight.value(), &table, Exact);
        assert!(!file.open()?.contains("format"));
        Ok(())
    });
}

#[test]
fn other_formats_are_named_with_what_to_do() {
    let long_header = [&(limits::HEADER_BYTES as u64 + 1).to_le_bytes()[..], b"{}"].concat();
    let whole = File::default().with("a", &Array::row(&[1.0, 2.0])).bytes();
    let cases: [(&[u8], &[&str]); 11] = [
        (b"PK\x03\x04-\0\0\0\0\0decoder.bias.npy", &["NumPy .npz", "numpy.save_file"]),
        (b"\x93NUMPY\x01\0v\0{'descr'", &["NumPy .npy", "numpy.save_file"]),
        (b"PK\x03\x04\x14\0\0\0\0\0model.safetensors", &["zip archive", "unpack"]),
        (b"PK\x03\x04\0\0\x08\x08\0\0model/data.pkl", &["PyTorch .pt", "save_file"]),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", &["PyTorch .pt", "save_file"]),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:", &["ONNX", "vkseq-onnx", "save_file"]),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00",
            &["Git LFS", "git lfs pull"],
        ),
        (b"", &["is empty"]),
        (b"<!DOCTYPE html>", &["not a safetensors file"]),
        (&long_header, &["header", "100000001", "limit of 100000000"]),
        (&whole[..whole.len() - 1], &["incomplete"]),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("modèle 1.safetensors");
    assert_refused(Weights::open(&path), &["modèle 1.safetensors"]);
    for (bytes, parts) in cases {
        fs::write(&path, bytes).unwrap();
        assert_refused(Weights::open(&path), &[parts, &["modèle 1.safetensors"]].concat());
    }
}

#[test]
fn a_header_whose_length_looks_like_another_format_is_read() {
    for length in [0x0108, 0x0280] {
        let header =
            format!("{:length$}", r#"{"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#);
        let bytes = [&(length as u64).to_le_bytes(), header.as_bytes(), &[7]].concat();
        assert_eq!(Weights::from_bytes(bytes).unwrap().values::<u8>("a").unwrap(), [7]);
    }
}

#[test]
fn saved_views_of_every_type_come_back_and_the_bytes_repeat() {
    on_device(|rig| {
        let values = Array::new(&[2, 3], [1, 2, 3, 4, 5, 6]);
        let tensors = [F32, F16, U8, U32, I32, I64]
            .map(|dtype| (dtype.to_string(), rig.input(dtype, &values).transpose(0, 1).unwrap()));
        let metadata = ["a", "b", "c", "d", "e", "f"].map(|key| (key, format!("\"é\n\u{1}{key}")));
        let bytes = serialize(&tensors, &metadata)?;
        assert_eq!(serialize(&tensors, &metadata)?, bytes);

        let weights = Weights::from_bytes(bytes)?;
        assert_eq!(weights.metadata("c"), Some("\"é\n\u{1}c"));
        for (name, tensor) in &tensors {
            let loaded = weights.tensor(&rig.device, name)?;
            assert_eq!(loaded.dtype(), tensor.dtype());
            assert_close(name, &loaded, &Array::new(&[3, 2], [1, 4, 2, 5, 3, 6]), Exact);
        }
        assert_refused(serialize(&[tensors[0].clone(), tensors[0].clone()], &[]), &["twice"]);
        let reserved = [("__metadata__".to_owned(), tensors[0].1.clone())];
        assert_refused(serialize(&reserved, &[]), &["__metadata__"]);
        Ok(())
    });
}

#[test]
fn damaged_weights_give_an_error_or_a_layer_and_never_a_panic() {
    on_device(|rig| {
        let tensors: [(_, &[usize]); 6] = [
            ("weight_ih_l0", &[8, 3]),
            ("weight_hh_l0", &[8, 1]),
            ("weight_hr_l0", &[1, 2]),
            ("weight", &[4, 2]),
            ("bias", &[4]),
            ("empty", &[0, 9]),
        ];
        let add = |file: File, (name, shape)| file.with(name, &Array::full(shape, 1.0));
        let whole = tensors.into_iter().fold(File::default(), add).bytes();
        let load = |bytes| {
            let weights = Weights::from_bytes(bytes)?;
            Linear::load(&rig.device, &weights, "")?;
            Rnn::load(&rig.device, &weights, "")?;
            weights.tensor(&rig.device, "empty").map(drop)
        };
        load(whole.clone())?;
        let mut refused = 0;
        for _ in 0..600 {
            let (mut bytes, at) = (whole.clone(), rig.number(0..=whole.len() - 1));
            match rig.number(0..=3) {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << rig.number(0..=7),
                _ => bytes[at] = rig.pick(b"0123456789,[]\"l_"),
            }
            match load(bytes) {
                Ok(()) => {}
                Err(Error::Weights { .. } | Error::Limit { .. }) => refused += 1,
                Err(other) => return Err(other),
            }
        }
        assert!(refused > 300, "only {refused} were refused");
        Ok(())
    });
}
