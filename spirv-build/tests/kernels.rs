//! Builds small folders with `Kernels`. The GPU tests compile and run what it writes.

#![allow(clippy::unwrap_used)]

use std::fs;

use rspirv::spirv::{ExecutionMode, Op, StorageClass};
use tempfile::TempDir;
use vkseq_spirv_build::Kernels;

const BUFFER: &str = "@group(0) @binding(0) var<storage, read_write> y: array<u32>;";

fn kernel(declarations: &str, body: &str) -> String {
    format!("{declarations}\n@compute @workgroup_size(1) fn main() {{ {body} }}\n{BUFFER}\n")
}

/// The bindings, and the folder that they are in.
fn build(files: &[(&str, &str)]) -> Result<(String, TempDir), String> {
    let (sources, out) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    files.iter().for_each(|(name, text)| {
        fs::write(sources.path().join(name).with_extension("wgsl"), text).unwrap()
    });
    Kernels::new(sources.path()).out_dir(out.path()).build().map_err(|error| error.to_string())?;
    Ok((fs::read_to_string(out.path().join("kernels.rs")).unwrap(), out))
}

fn fields(bindings: &str) -> Vec<&str> {
    bindings.lines().filter_map(|line| line.strip_prefix("pub r#")?.strip_suffix(',')).collect()
}

#[test]
fn fields_follow_the_code_and_not_its_text() {
    let declarations = "#import vkseq/launch
        const THREADS = 1u;
        struct Params { row: u32, rows: u32, noted: u32, unreached: u32, looked_at: u32, y_at: u32, x_at: u32 }
        var<immediate> args: Params;
        @group(0) @binding(1) var<storage, read> x: array<u32>;
        // args.noted, given(args.y_at)
        fn never() -> u32 { return args.unreached; }";
    let body = "if given( args . x_at ) { y[args.y_at] = x[args.rows] + args.looked_at; }";
    let (bindings, _) = build(&[("k", &kernel(declarations, body))]).unwrap();
    assert_eq!(fields(&bindings), ["looked_at: usize", "rows: usize", "x: Option<T>", "y: T"]);
}

#[test]
fn a_file_as_people_save_it_is_the_same_kernel() {
    let clean = kernel(
        "#import vkseq/fault name=bad slot=1\nconst THREADS = 1u;\noverride ON : bool ;\nstruct Params {\n  n: u32, // a, b }\n}",
        "if ON { y[params.n] = 1u; }",
    );
    let spirv =
        |text: &str| fs::read(build(&[("k", text)]).unwrap().1.path().join("k.spv")).unwrap();
    assert_eq!(
        spirv(&format!("\u{feff}{}", clean.replace('\n', "\r\n").trim_end())),
        spirv(&clean)
    );
}

#[test]
fn kernels_share_the_arguments_of_a_marked_file() {
    let tile =
        "#arguments\n#import inner\nstruct Params { size: vec2u }\nvar<immediate> params: Params;";
    let inner = "override DEPTH: u32;\n#if fast\n#endif";
    let first = kernel(
        "#import inner\n#import tile\nstruct Params { own: f32 }",
        "y[params.size.x] = u32(params.own);",
    );
    let second = kernel("#import tile", "y[0] = DEPTH;");
    let (bindings, _) =
        build(&[("a", &first), ("b", &second), ("tile", tile), ("inner", inner)]).unwrap();
    let shared = "tile: super::r#tile::Arguments";
    let expected = [
        "own: f32",
        shared,
        "y: T",
        shared,
        "y: T",
        "depth: usize",
        "fast: bool",
        "size: [usize; 2]",
    ];
    assert_eq!(fields(&bindings), expected);
}

#[test]
fn what_a_recorder_could_not_dispatch_is_refused_with_its_place() {
    let cases = [
        (
            "@group(0) @binding(1) var<uniform> u: u32;",
            "y[0] = u;",
            "k.wgsl: `u` is not a storage buffer",
        ),
        (
            "@group(1) @binding(1) var<storage> x: u32;",
            "y[0] = x;",
            "k.wgsl: `x` must have a binding in `@group(0)`",
        ),
        ("override GAIN = 1.5f;", "y[0] = u32(GAIN);", "k.wgsl: the override `GAIN`"),
        (
            "enable f16; var<private> b_as_f16: array<f16, 1>;",
            "y[0] = u32(b_as_f16[0]);",
            "k.wgsl: `b_as_f16` stands for",
        ),
        ("#import shared\nstruct Params {\n n: nothing }", "y[0] = params.n;", "k.wgsl:3: "),
    ];
    let shared = "struct Params { m: u32 }\nvar<immediate> params: Params;";
    for (declarations, body, cause) in cases {
        let message = build(&[("k", &kernel(declarations, body)), ("shared", shared)]).unwrap_err();
        assert!(message.starts_with(cause), "{message}");
    }
    assert!(build(&[("1st", &kernel("", "y[0] = 1u;"))]).unwrap_err().contains("rename it"));
}

#[test]
fn a_stand_in_is_joined_to_the_array_that_it_names() {
    let declarations = "enable f16; enable wgpu_cooperative_matrix;
        var<private> other: array<f16, 1>;
        var<private> second_as_f16: array<f16, 1>;
        var<workgroup> first: array<vec4f, 64>;
        var<workgroup> second: array<vec4u, 64>;";
    let body = "y[0] = second[0].x + u32(other[0]);
        let left = coopLoad<coop_mat8x8<f16, A>>(&second_as_f16[0], 1u);
        coopStore(coopMultiplyAdd(left, coop_mat8x8<f16, B>(), coop_mat8x8<f32, C>()), &first[0], 2u);";
    let (_, out) = build(&[("k", &kernel(declarations, body))]).unwrap();
    let module = rspirv::dr::load_bytes(fs::read(out.path().join("k.spv")).unwrap()).unwrap();
    let chains = |class: StorageClass| {
        let variables = module.types_global_values.iter().filter(|found| {
            found.class.opcode == Op::Variable && found.operands[0] == class.into()
        });
        Vec::from_iter(variables.map(|variable| {
            let chains =
                module.all_inst_iter().filter(|found| found.class.opcode == Op::AccessChain);
            chains.filter(|chain| chain.operands[0].id_ref_any() == variable.result_id).count()
        }))
    };
    assert_eq!([chains(StorageClass::Private), chains(StorageClass::Workgroup)], [[1, 0], [1, 2]]);
}

#[test]
fn an_override_may_be_a_vector_or_an_array() {
    let declarations = "override SIZE: vec2u;
        override CODES : array<u32, 3>; // CODES
        override AREA = SIZE.x * SIZE.y;";
    let (bindings, _) = build(&[("k", &kernel(declarations, "y[AREA] = CODES[y[0]];"))]).unwrap();
    assert_eq!(fields(&bindings), ["codes: [usize; 3]", "size: [usize; 2]", "y: T"]);
    assert!(bindings.contains("kernel.r#codes[2] as usize"), "{bindings}");
}

#[test]
fn a_variable_may_start_from_arithmetic_on_overrides() {
    let body = "if y[1] > 0u { var next = SIZE + 1u; y[0] = next; }";
    let (_, out) = build(&[("k", &kernel("override SIZE: u32;", body))]).unwrap();
    let module = rspirv::dr::load_bytes(fs::read(out.path().join("k.spv")).unwrap()).unwrap();
    let steps = module.all_inst_iter().map(|found| found.class.opcode);
    let steps = Vec::from_iter(steps.filter(|step| [Op::IAdd, Op::Store].contains(step)));
    assert_eq!(steps, [Op::IAdd, Op::Store, Op::Store]);
}

#[test]
fn f16_rounds_to_nearest_and_other_kernels_ask_for_nothing() {
    let halves = kernel("enable f16;", "y[0] = u32(f16(bitcast<f32>(y[1])));");
    let (_, out) = build(&[("halves", &halves), ("words", &kernel("", "y[0] = 1u;"))]).unwrap();
    let rounds = |file: &str| {
        let module = rspirv::dr::load_bytes(fs::read(out.path().join(file)).unwrap()).unwrap();
        let wanted = [ExecutionMode::RoundingModeRTE.into(), 16u32.into()];
        module.execution_modes.iter().any(|mode| mode.operands[1..] == wanted)
    };
    assert_eq!([rounds("halves.spv"), rounds("words.spv")], [true, false]);
}

#[test]
fn bindings_and_push_constants_that_are_numbered_from_zero_become_arrays() {
    let declarations = "struct Params { n_0: u32, n_1: u32, gate_1: f32 }
        var<immediate> params: Params;
        @group(0) @binding(1) var<storage> x_0: array<u32>;
        @group(0) @binding(2) var<storage> x_1: array<u32>;
        @group(0) @binding(3) var<storage> x: array<u32>;";
    let body =
        "y[0] = x_0[params.n_0] + u32(params.gate_1);\n#if both\ny[1] = x_1[params.n_1];\n#endif\n";
    let (bindings, _) = build(&[("k", &kernel(declarations, body))]).unwrap();
    let expected = ["both: bool", "gate_1: f32", "n: [usize; 2]", "x: [Option<T>; 2]", "y: T"];
    assert_eq!(fields(&bindings), expected);
    let clash = build(&[("k", &kernel(declarations, "y[0] = x[0] + x_0[0];"))]).unwrap_err();
    assert!(clash.contains("`x` would name two fields"), "{clash}");
}

#[test]
fn a_flag_is_found_in_a_file_that_only_one_mix_of_other_flags_imports() {
    let imports = "#if a\n#if b\n#else\n#import inner\n#endif\n#endif";
    let inner = "#if deep\nconst DEEP = 1u;\n#endif";
    let (bindings, _) = build(&[("k", &kernel(imports, "y[0] = 1u;")), ("inner", inner)]).unwrap();
    assert_eq!(fields(&bindings), ["a: bool", "b: bool", "deep: bool", "y: T"]);
}
