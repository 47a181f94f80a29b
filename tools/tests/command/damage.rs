//! Seeded damage to files: each gives a result or an error, and never a panic.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

use crate::desk::{Desk, FORMAT_1, Outcome, with_header};

/// Damage to bytes seldom gets past the parser, so most of this leaves the file well formed.
fn damaged(file: &[u8], seed: u64) -> Vec<u8> {
    let random = &mut Pcg64Mcg::seed_from_u64(seed);
    let (mut bytes, at) = (file.to_vec(), random.random_range(0..file.len()));
    match random.random_range(0..8) {
        0 => bytes.truncate(at),
        1 => bytes[at] ^= 1 << random.random_range(0..8),
        2..5 => {
            bytes = with_header(file, |header| damage_metadata(&mut header["__metadata__"], random))
        }
        _ => bytes = with_header(file, |header| damage_tensor(header, random)),
    }
    bytes
}

fn any_key(object: &Value, random: &mut impl Rng) -> String {
    let keys = object.as_object().unwrap().keys().filter(|&key| key != "__metadata__");
    Vec::from_iter(keys).choose(random).unwrap().to_string()
}

fn damage_metadata(metadata: &mut Value, random: &mut impl Rng) {
    let key = any_key(metadata, random);
    let mut value = serde_json::from_str(metadata[&key].as_str().unwrap()).unwrap_or_default();
    damage_value(&mut value, random);
    metadata[key] = value.to_string().into();
}

fn damage_value(value: &mut Value, random: &mut impl Rng) {
    match value {
        Value::Object(object) if !object.is_empty() => {
            let key = any_key(value, random);
            damage_value(&mut value[key], random);
        }
        Value::Array(list) if random.random() => drop(list.pop()),
        Value::Array(list) if !list.is_empty() => {
            let at = random.random_range(0..list.len());
            damage_value(&mut list[at], random);
        }
        _ => {
            let odd = json!([0, 1, -1, 3, 0.5, 1u64 << 31, i64::MIN, u64::MAX, true, null, "", []]);
            *value = odd.as_array().unwrap().choose(random).unwrap().clone();
        }
    }
}

fn damage_tensor(header: &mut Value, random: &mut impl Rng) {
    let [name, other] = [(); 2].map(|()| any_key(header, random));
    let shape = header[&name]["shape"].as_array_mut().unwrap();
    match random.random_range(0..5) {
        0 => shape.reverse(),
        1 => shape.push(1.into()),
        2 => header[&name]["dtype"] = (*["F32", "I32", "U32"].choose(random).unwrap()).into(),
        3 => (header[&name], header[&other]) = (header[&other].clone(), header[&name].clone()),
        _ => header[format!("{name}_")] = header.as_object_mut().unwrap().remove(&name).unwrap(),
    }
}

/// A case whose tensors are all zeros.
fn case(operation: &str, attributes: Value, tensors: &[(&str, &[usize])]) -> Vec<u8> {
    let metadata =
        json!({"op": operation, "attrs": attributes.to_string(), "rtol": "0", "atol": "0"});
    let (mut header, mut end) = (json!({"__metadata__": metadata}), 0);
    for &(name, shape) in tensors {
        let dtype = if matches!(name, "in.ids" | "in.lengths") { "I32" } else { "F32" };
        let offsets = [end, end + 4 * shape.iter().product::<usize>()];
        header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        end = offsets[1];
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; end]].concat()
}

#[test]
fn damaged_cases_fail_one_by_one() {
    let view = json!({"views": {"x": {"shape": [2, 3], "strides": [1, 2], "offset": 0}}});
    let gru: [(_, &[_]); 5] = [
        ("in.x", &[2, 1, 3]),
        ("in.weight_ih_l0", &[6, 3]),
        ("in.weight_hh_l0", &[6, 2]),
        ("in.lengths", &[1]),
        ("out.y", &[2, 1, 2]),
    ];
    let embedding: [(_, &[_]); 3] = [("in.weight", &[3, 2]), ("in.ids", &[4]), ("out.y", &[4, 2])];
    let cases = [
        case("materialize", view, &[("in.x", &[6]), ("out.y", &[2, 3])]),
        case("scan", json!({"kind": "sum", "axis": 1}), &[("in.x", &[2, 3]), ("out.y", &[2, 3])]),
        case("embedding", json!({"padding_id": 1}), &embedding),
        case("gru", json!({"reverse": false, "batch_first": false}), &gru),
    ];
    let desk = Desk::new();
    for (index, case) in cases.iter().enumerate() {
        desk.write(&format!("{index}.safetensors"), case);
    }
    assert_eq!(desk.run("check .").succeeded().out, "4 passed, 0 failed\n");

    for (seed, case) in (4..400).zip(cases.iter().cycle()) {
        desk.write(&format!("{seed}.safetensors"), damaged(case, seed));
    }
    let Outcome { status, out, err } = desk.run("check .");
    let failed = out.lines().filter(|line| line.starts_with("FAIL ")).count();
    assert!(status == Some(1) && failed > 200 && !err.contains("error"), "{err}");
    assert!(!out.contains("validation layers"), "{out}");
    assert!(out.ends_with(&format!("{} passed, {failed} failed\n", 400 - failed)), "{out}");
}

#[test]
fn damaged_checkpoints_give_an_error_or_a_result() {
    let (desk, mut failed) = (Desk::new(), 0);
    for seed in 0..24 {
        desk.write("model", damaged(FORMAT_1, seed));
        let arguments =
            ["train text.txt --resume model --max-steps 96 --json", "sample model --length 1"];
        let outcome = desk.run(arguments[usize::from(seed % 3 == 0)]);
        println!("seed {seed}: {}", outcome.err);
        if outcome.status != Some(0) {
            assert!(!outcome.failed(&[]).err.contains("validation layers"));
            failed += 1;
        }
    }
    assert!(failed >= 12, "only {failed} failed");
}
