//! Builds small folders of WGSL, and looks at the errors, the SPIR-V and the bindings.

#![allow(clippy::unwrap_used)]

use std::fs;

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{
    BuiltIn, Decoration, LoopControl, MemoryAccess, MemorySemantics, Op, StorageClass,
};
use tempfile::TempDir;
use vkseq_spirv_build::Kernels;

const BUFFER: &str = "@group(0) @binding(0) var<storage, read_write> y: array<u32>;";

/// A kernel with the buffer `y`, whose body is on the line after its declarations.
fn kernel(declarations: &str, body: &str) -> String {
    format!("{declarations}\n@compute @workgroup_size(1) fn main() {{ {body} }}\n{BUFFER}\n")
}

struct Built(TempDir);

/// Builds `family/kernel.wgsl`, which may import `family/shared.wgsl`.
fn build_with(kernel: &str, shared: &str, embed_source: bool) -> Result<Built, String> {
    let (sources, out) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let family = sources.path().join("family");
    fs::create_dir(&family).unwrap();
    fs::write(family.join("kernel.wgsl"), kernel).unwrap();
    fs::write(family.join("shared.wgsl"), shared).unwrap();
    let kernels = Kernels::new(sources.path()).out_dir(out.path()).guards(false);
    let outcome = kernels.embed_source(embed_source).build();
    outcome.map(|()| Built(out)).map_err(|error| error.to_string())
}

fn build(kernel: &str) -> Built {
    build_with(kernel, "", false).unwrap()
}

impl Built {
    fn variant(&self, flags: &str) -> Module {
        let path = self.0.path().join(format!("family.kernel{flags}.spv"));
        rspirv::dr::load_bytes(fs::read(path).unwrap()).unwrap()
    }

    fn all(&self, opcode: Op) -> Vec<Instruction> {
        let module = self.variant("");
        module.all_inst_iter().filter(|found| found.class.opcode == opcode).cloned().collect()
    }

    fn count(&self, opcode: Op, operand: impl Into<Operand>) -> usize {
        let operand = operand.into();
        self.all(opcode).iter().filter(|found| found.operands.contains(&operand)).count()
    }

    fn bindings(&self) -> String {
        fs::read_to_string(self.0.path().join("kernels.rs")).unwrap()
    }
}

#[track_caller]
fn assert_fails(kernel: &str, shared: &str, place: &str, cause: &str) {
    let message = build_with(kernel, shared, false).err().unwrap();
    assert!(message.starts_with(place) && message.contains(cause), "{message}");
}

#[test]
fn an_error_names_its_file_and_line_past_imports_and_skipped_lines() {
    let imports = "#import family/shared\n#if false\nnot WGSL\n#endif";
    assert_fails(&kernel(imports, "y[0] = missing;"), "", "family/kernel.wgsl:5: ", "missing");
    let importer = kernel(imports, "y[0] = helper();");
    assert_fails(&importer, "\n\nfn helper() -> u32 { return 1u }", "family/shared.wgsl:3: ", ";");
    // The parser accepts this one, and the validator does not.
    let mistyped = "\nfn helper() -> u32 {\n    return u32(1u + 1.0f);\n}";
    assert_fails(&importer, mistyped, "family/shared.wgsl:3: ", "Add");
}

#[test]
fn an_error_in_one_variant_fails_the_build() {
    let source = kernel("#if rare\nconst BAD = missing;\n#endif", "y[0] = 1u;");
    assert_fails(&source, "", "family/kernel.wgsl:2: ", "missing");
}

#[test]
fn bad_directives_are_named() {
    for (directive, cause) in [
        ("#import family/absent", "names no file"),
        ("#define X", "is not a directive"),
        ("#else", "has no #if"),
        ("#endif", "has no #if"),
    ] {
        assert_fails(&kernel(&format!("\n{directive}"), ""), "", "family/kernel.wgsl:2: ", cause);
    }
    assert_fails(&kernel("#if flag", ""), "", "family/kernel.wgsl: ", "no #endif");
}

#[test]
fn what_the_host_could_not_follow_is_refused() {
    let place = "family/kernel.wgsl: ";
    let fields: String = (0..9).map(|field| format!("v{field}: vec4u,")).collect();
    let large = format!("struct Params {{ {fields} }} var<immediate> params: Params;");
    assert_fails(&kernel(&large, "y[0] = params.v0.x;"), "", place, "144 bytes");
    assert_fails(&kernel("override Y: u32;", "y[0] = Y;"), "", place, "two fields");
    assert_fails(&kernel("override N: u32;", "y[N] = 0x3e41u;"), "", place, "reserved");
}

#[test]
fn each_choice_of_flags_is_a_module_and_an_import_takes_arguments() {
    let choose = "#if large\n#import family/shared value=9000u\n#else\n#import family/shared value=9u\n#endif";
    let built =
        build_with(&kernel(choose, "y[0] = VALUE;"), "const VALUE = $value;", false).unwrap();
    let has_9000 = |flags| {
        let module = built.variant(flags);
        module.all_inst_iter().any(|found| found.operands == [Operand::LiteralBit32(9000)])
    };
    assert_eq!(["", "+large"].map(has_9000), [false, true]);
    assert!(built.bindings().contains("pub r#large: bool"));
}

#[test]
fn bindings_have_a_field_for_all_that_the_host_decides() {
    let declarations = "
        const TILE = 4u;
        override FLAG: bool;
        struct Params { strides: vec2i, x_at: u32, scale: f32, unused: u32 }
        var<immediate> params: Params;
        @group(0) @binding(1) var<storage, read> x: array<f32>;
        fn given(start: u32) -> bool { return start != 0xffffffffu; }";
    let body =
        "if FLAG && given(params.x_at) { y[params.strides.x] = u32(x[TILE] * params.scale); }";
    let bindings = build(&kernel(declarations, body)).bindings();
    let fields = ["flag: bool", "scale: f32", "strides: [isize; 2]", "x: Option<T>", "y: T"];
    let fields = fields.map(|field| format!("pub r#{field},\n")).concat();
    for part in [
        &format!("pub struct Kernel<T> {{\n{fields}}}"),
        "pub const r#TILE: usize = 4;",
        r#"Binding::write(0, "y"),"#,
        r#"Binding::read(1, "x").start_word(2).float_bits(32),"#,
    ] {
        assert!(bindings.contains(part), "{part} is missing from {bindings}");
    }
}

#[test]
fn overrides_become_specialisation_constants_also_as_sizes() {
    let built = build(&format!(
        "override THREADS: u32; override SLOTS = 2u * THREADS; {BUFFER}
        var<workgroup> slots: array<u32, SLOTS>;
        @compute @workgroup_size(THREADS) fn main() {{ y[0] = slots[1]; }}"
    ));
    assert_eq!(built.count(Op::Decorate, Decoration::SpecId), 2);
    assert_eq!(built.count(Op::Decorate, BuiltIn::WorkgroupSize), 1);
    let length = built.all(Op::TypeArray)[0].operands[1].id_ref_any();
    assert!(built.all(Op::SpecConstant).iter().any(|constant| constant.result_id == length));
}

#[test]
fn only_arrays_that_the_host_sees_keep_a_stride() {
    let built = build(&kernel("var<workgroup> tile: array<f32, 8>;", "y[0] = u32(tile[y[1]]);"));
    let buffer_type = Operand::IdRef(built.all(Op::TypeRuntimeArray)[0].result_id.unwrap());
    let mut strides = built.all(Op::Decorate);
    strides.retain(|found| found.operands[1] == Decoration::ArrayStride.into());
    assert_eq!(Vec::from_iter(strides.iter().map(|found| &found.operands[0])), [&buffer_type]);
}

#[test]
fn short_fixed_loops_are_unrolled_and_others_are_not() {
    for (bound, unrolled) in [("8u", 1), ("2u * N", 1), ("1000u", 0), ("y[0]", 0)] {
        let body = format!("for (var i = 0u; i < {bound}; i++) {{ y[i] = i; }}");
        let built = build(&kernel("override N: u32;", &body));
        assert_eq!(built.count(Op::LoopMerge, LoopControl::UNROLL), unrolled, "up to {bound}");
    }
}

#[test]
fn bindings_are_marked_aliased_on_request() {
    let marks = |directive| {
        build(&kernel(directive, "y[0] = 1u;")).count(Op::Decorate, Decoration::Aliased)
    };
    assert_eq!(["", "#aliased"].map(marks), [0, 1]);
}

#[test]
fn a_store_reaches_its_buffer_by_one_access_chain() {
    let built = build(&kernel("", "y[3] = 1u;"));
    let pointer = built.all(Op::Store)[0].operands[0].id_ref_any();
    let chain = built.all(Op::AccessChain).into_iter().find(|chain| chain.result_id == pointer);
    assert_eq!(chain.unwrap().operands[0].id_ref_any(), built.all(Op::Variable)[0].result_id);
}

#[test]
fn matrices_load_from_shared_vectors_whose_accesses_barriers_order() {
    let declarations = "enable f16; enable wgpu_cooperative_matrix;
        var<private> k_tile_as_f16: array<f16, 1>;
        var<workgroup> k_tile: array<vec4f, 64>;";
    let body = "k_tile[0] = vec4f(f32(y[0]));
        subgroupBarrier();
        let left = coopLoad<coop_mat8x8<f16, A>>(&k_tile_as_f16[0], 1u);
        let right = coopLoad<coop_mat8x8<f16, B>>(&k_tile_as_f16[0], 1u);
        coopStore(coopMultiplyAdd(left, right, coop_mat8x8<f32, C>()), &k_tile[0], 2u);";
    let built = build(&kernel(declarations, body));
    let variable = |class: StorageClass| {
        let found =
            built.all(Op::Variable).into_iter().find(|found| found.operands[0] == class.into());
        Operand::IdRef(found.unwrap().result_id.unwrap())
    };
    assert_eq!(built.count(Op::AccessChain, variable(StorageClass::Private)), 0);
    assert_eq!(built.count(Op::AccessChain, variable(StorageClass::Workgroup)), 4);

    let visible = MemoryAccess::NON_PRIVATE_POINTER | MemoryAccess::MAKE_POINTER_VISIBLE;
    let available = MemoryAccess::NON_PRIVATE_POINTER | MemoryAccess::MAKE_POINTER_AVAILABLE;
    assert_eq!(built.count(Op::CooperativeMatrixLoadKHR, visible), 2);
    assert_eq!(built.count(Op::CooperativeMatrixStoreKHR, available), 1);
    assert_eq!(built.count(Op::Store, available), 1);

    let semantics = built.all(Op::ControlBarrier)[0].operands[2].id_ref_any();
    let constant = built.all(Op::Constant).into_iter().find(|found| found.result_id == semantics);
    let wanted = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
    assert_eq!(constant.unwrap().operands, [Operand::LiteralBit32(wanted.bits())]);
}

#[test]
fn the_source_is_embedded_only_on_request() {
    let has_source = |embed| {
        let built = build_with(&kernel("// A remark.", "y[0] = 1u;"), "", embed).unwrap();
        format!("{:?}", built.all(Op::Source)).contains("// A remark.")
    };
    assert_eq!([false, true].map(has_source), [false, true]);
}
