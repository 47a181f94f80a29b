//! `vkseq tune`, and the options that change or show plans.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::desk::{Desk, SMALL};

#[test]
fn a_tuning_is_used_and_a_damaged_one_is_set_aside_with_a_note() {
    let desk = Desk::new();
    let report = desk.run("tune --out gpu.json").succeeded().out;
    let row = |name: &str| report.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    assert_eq!(row("subgroups"), "right", "{report}");
    assert!(!report.contains("turned off") && row("dispatch").contains(" ns, "), "{report}");

    let train = |file: &str| {
        desk.run(&format!("train text.txt {SMALL} --json --max-steps 3 --tuning {file}"))
            .succeeded()
    };
    let text = String::from_utf8(desk.read("gpu.json")).unwrap();
    desk.write("cut.json", &text[..text.len() / 2]);
    let (tuned, untuned) = (train("gpu.json"), train("cut.json"));
    assert!(!tuned.err.contains("set aside"), "{}", tuned.err);
    assert!(untuned.err.contains("set aside, since it is damaged"), "{}", untuned.err);
    let [tuned, untuned] = [tuned, untuned].map(|run| run.json()["valid_loss"].as_f64().unwrap());
    assert!((tuned - untuned).abs() < 1e-4, "{tuned} and {untuned}");

    desk.run("devices --tuning missing.json").refused(&["cannot read missing.json"]);
    desk.run("devices --tuning gpu.json --profile gpu.json")
        .refused(&["uses it for something else"]);
    desk.run("tune --out nowhere/gpu.json").refused(&["cannot write nowhere/gpu.json"]);
}

#[test]
fn each_pipeline_is_listed_once() {
    let desk = Desk::new();
    desk.train("text.txt --max-steps 2 --pipelines all.jsonl");
    let lines = String::from_utf8(desk.read("all.jsonl")).unwrap();
    let all =
        Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let names = BTreeSet::from_iter(
        all.iter().map(|own| format!("{} {} {}", own["kernel"], own["constants"], own["formula"])),
    );
    assert_eq!(names.len(), all.len());
    assert!(names.iter().any(|name| name.contains("rnn/backward")), "{names:?}");
    assert!(all.iter().all(|own| own["compile_seconds"].as_f64().unwrap() > 0.0));
}
