//! Models in several files.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use vkseq::nn::Weights;
use vkseq_tests::{Array, assert_refused};

use super::File;

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "model.safetensors.index.json";

fn index() -> Value {
    json!({
        "metadata": {"total_size": 8, "tied": "b"},
        "weight_map": {"a": SHARDS[0], "b": SHARDS[1]},
    })
}

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (shard, (name, value)) in SHARDS.into_iter().zip([("a", 1.0), ("b", 2.0)]) {
        let file = File::default().with(name, &Array::row(&[value]));
        fs::write(folder.path().join(shard), file.with_metadata(json!({"cell": "gru"})).bytes())
            .unwrap();
    }
    folder
}

#[test]
fn the_index_or_any_shard_beside_it_opens_the_whole_model() {
    let (folder, from_windows) = (folder(), format!("\u{feff}{:#}", index()).replace('\n', "\r\n"));
    let utf_16 = Vec::from_iter(from_windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [index().to_string().into(), from_windows.into(), utf_16] {
        fs::write(folder.path().join(INDEX), bytes).unwrap();
        for name in [INDEX, SHARDS[0], SHARDS[1]] {
            let weights = Weights::open(folder.path().join(name)).unwrap();
            assert_eq!(Vec::from_iter(weights.names()), ["a", "b"]);
            assert_eq!(
                ["a", "b", "tied"].map(|name| weights.floats(name).unwrap()[0]),
                [1.0, 2.0, 2.0]
            );
            assert_eq!(weights.metadata("cell"), Some("gru"));
        }
    }
}

#[test]
fn a_lone_shard_and_an_index_that_does_not_fit_are_refused() {
    let folder = folder();
    let open = |name: &str| Weights::open(folder.path().join(name));
    assert_refused(open(SHARDS[0]), &["one of 2 shards", INDEX]);
    let listing_b_in = |file: &str| {
        let mut index = index();
        index["weight_map"]["b"] = file.into();
        index.to_string()
    };
    let cases = [
        (listing_b_in("gone.safetensors"), "gone.safetensors"),
        (listing_b_in(SHARDS[0]), "lists `b` in model-00001"),
        (listing_b_in("../model.safetensors"), "outside its folder"),
        (json!({"hidden_size": 8}).to_string(), "`weight_map`"),
        ("{\"weight_map\": {".into(), "damaged index"),
    ];
    for (text, cause) in cases {
        fs::write(folder.path().join(INDEX), text).unwrap();
        assert_refused(open(INDEX), &[cause]);
        assert_refused(open(SHARDS[0]), &[cause]);
    }
}
