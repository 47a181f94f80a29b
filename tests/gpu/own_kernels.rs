//! Kernels and operations of a user's own.

#![allow(unsafe_code, clippy::unwrap_used)]

use vkseq::DType::{F16, F32, U32};
use vkseq::kernel::{Binding, Grid, Launch, Module, operation};
use vkseq::ops::{self, Activation};
use vkseq::{Recorder, Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::{Array, assert_close, assert_refused, device_options, on_device, on_device_with};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

pub fn add_scaled(rec: &mut Recorder, x: &Tensor, y: &Tensor, gain: f32) -> Result<()> {
    // SAFETY: the tests pass tensors of one length that lie apart.
    unsafe { rec.dispatch(plain::Kernel { x, y, gain, shift: -3 }, Grid::items(y.len(), 4)) }
}

/// `ids` and `y` are dense, and all lie apart.
fn gather(
    rec: &mut Recorder,
    [x, ids, y]: [&Tensor; 3],
    bias: Option<&Tensor>,
    threads: usize,
) -> Result<()> {
    operation(rec, "gather", |op| {
        let [count] = op.input("ids", ids)?.of_type(&[U32])?.axes(["count"])?;
        op.output("y", y)?.shaped(&[count])?;
        let fault = &op.fault_slot("ids", format!("an id below {}", x.len()))?;
        let kernel = views::checked_gather::Kernel {
            extent: views::extent::Arguments { count, threads },
            x,
            ids,
            y,
            bias,
            fault: Some(fault),
            r#in: x.len(),
            stride: x.strides()[0],
        };
        // SAFETY: the shader checks each id, and `y` has an element for each.
        unsafe { op.dispatch(kernel, Grid::items(count, threads)) }
    })
}

#[test]
fn a_plain_kernel_takes_any_view_between_two_operations() {
    on_device(|rig| {
        rig.cases(0..16, |_| {
            let shape = rig.shape(0..=3, 0..=5);
            let (x, y) = (rig.random(F32, &shape, -1.0..1.0), rig.output(F32, &shape));
            rig.run(|rec| {
                ops::activate(rec, &x, &y, Activation::Relu)?;
                add_scaled(rec, &x, &y, 0.5)?;
                ops::mul(rec, &y, &y, &y, Activation::None)
            })?;
            assert_close(
                "y",
                &y,
                &x.host.map(|x| (x.max(0.0) + 0.5 * x - 3.0).powi(2)),
                OfLargest(1e-6),
            );
            Ok(())
        })
    });
}

#[test]
fn a_kernel_with_starts_reads_a_view_where_it_lies_and_is_labelled_and_profiled() {
    on_device_with(&device_options().profile(true), |rig| {
        let all = Tensor::from_slice(&rig.device, &[0f32, 1.0, 2.0, 3.0, 4.0, 5.0, 100.0], &[7])?;
        let (x, bias) = (all.slice(0, 1..6)?.step(0, 2)?.flip(0)?, all.slice(0, 6..)?);
        let ids = Tensor::mapped(&rig.device, U32, &[2])?;
        let (y, mut rec) = (rig.output(F32, &[2]), rig.device.record());
        rec.label("mine", |rec| gather(rec, [&x, &ids, &y], Some(&bias), 8))?;
        let program = rec.finish()?;

        ids.write(&[2u32, 0])?;
        rig.device.take_profile();
        program.submit()?.wait()?;
        let span = &rig.device.take_profile()[0];
        assert_eq!(
            (span.operation, span.labels.join("/")),
            ("gather", "mine/gather/views/checked-gather".into())
        );
        assert_eq!(y.to_vec::<f32>()?, [101.0, 105.0]);
        ids.write(&[1u32, 3])?;
        assert_refused(program.submit()?.wait(), &["gather", "`ids`", "3", "an id below 3"]);
        Ok(())
    });
}

#[test]
fn a_long_grid_is_folded_only_for_a_kernel_that_can_follow() {
    on_device(|rig| {
        let count = 4 * 65_535 + 1;
        let (x, y) = (rig.input(F32, &Array::row(&[7.0])), rig.output(F32, &[count]));
        let ids = Tensor::zeros(&rig.device, U32, &[count])?;
        rig.run(|rec| gather(rec, [&x, &ids, &y], None, 4))?;
        assert_close("y", &y, &Array::full(&[count], 7.0), Exact);
        assert_refused(
            rig.run(|rec| add_scaled(rec, &x.broadcast(&[count])?, &y, 1.0)),
            &["65535", "flat_thread"],
        );
        Ok(())
    });
}

/// Straight from naga, which knows nothing of vkseq.
fn foreign(body: &str) -> &'static Module {
    const BINDINGS: &[Binding] = &[Binding::write(3, "y").float_bits(32)];
    let source = format!(
        "@group(0) @binding(3) var<storage, read_write> y: array<f32>; var<immediate> by: f32;
        @compute @workgroup_size(1) fn entry(@builtin(global_invocation_id) id: vec3u) {{ {body} }}"
    );
    let module = naga::front::wgsl::parse_str(&source).unwrap();
    let info = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all())
        .validate(&module);
    let words =
        naga::back::spv::write_vec(&module, &info.unwrap(), &Default::default(), None).unwrap();
    let spirv = Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes)).leak();
    Box::leak(Box::new(Module::new("foreign", spirv, BINDINGS).entry_point(c"entry").push_words(1)))
}

#[test]
fn modules_of_another_compiler_run_and_may_share_a_name() {
    on_device(|rig| {
        rig.cases(0..4, |_| {
            let y = rig.variable(F32, &Array::row(&[1.0, 2.0]));
            rig.run(|rec| {
                [foreign("y[id.x] += by;"), foreign("y[id.x] *= by;")].into_iter().try_for_each(
                    |module| {
                        // SAFETY: there is a thread for each element.
                        unsafe {
                            rec.dispatch(
                                Launch::new(module, [&*y]).push(&[3f32.to_bits()]),
                                Grid::new(2, 1, 1),
                            )
                        }
                    },
                )
            })?;
            assert_close("y", &y, &Array::row(&[12.0, 15.0]), Exact);
            Ok(())
        })
    });
}

#[test]
fn a_launch_that_does_not_fit_its_module_is_refused() {
    static TEXT: Module = Module::new("text", b"#version 450", &[]);
    on_device(|rig| {
        let (module, y, halves) =
            (foreign("y[0] = by;"), &rig.output(F32, &[1]), &rig.output(F16, &[1]));
        let frozen = &y.frozen()?;
        let cases = [
            (Launch::new(&TEXT, []), "not SPIR-V"),
            (Launch::new(module, [y]), "`push` has 0 entries; the module has 1"),
            (Launch::new(module, [y, y]).push(&[0]), "`tensors` has 2"),
            (Launch::with_optional(module, [None]).push(&[0]), "`y` is absent"),
            (Launch::new(module, [halves]).push(&[0]), "`y` is f16; expected f32"),
            (Launch::new(module, [frozen]).push(&[0]), "`y` is frozen"),
            (Launch::new(module, [y]).push(&[0]).workgroup(1 << 20, 0), "threads"),
        ];
        for (launch, cause) in cases {
            // SAFETY: each is refused.
            assert_refused(
                rig.run(|rec| unsafe { rec.dispatch(launch, Grid::groups(1)) }),
                &[cause],
            );
        }
        Ok(())
    });
}

#[test]
fn an_operation_that_fails_half_way_records_nothing() {
    on_device(|rig| {
        let y = rig.variable(F32, &Array::row(&[1.0]));
        rig.run(|rec| {
            let refused = operation(rec, "mine", |op| {
                ops::fill(op, &y, 5f32)?;
                Err::<(), _>(op.refuse("rate", "is 3; expected 1"))
            });
            assert_refused(refused, &["mine: `rate` is 3; expected 1"]);
            ops::add(rec, &y, &y, &y, Activation::None)
        })?;
        assert_close("y", &y, &Array::row(&[2.0]), Exact);
        Ok(())
    });
}

#[test]
fn scratch_is_refused_outside_its_recorder() {
    on_device(|rig| {
        let scratch = rig.device.record().scratch(F32, &[1])?;
        let cause = ["another recorder's scratch"];
        assert_refused(rig.run(|rec| ops::fill(rec, &scratch, 1f32)), &cause);
        assert_refused(scratch.to_vec::<f32>(), &cause);
        assert_refused(scratch.write(&[1f32]), &cause);
        assert_refused(scratch.frozen(), &cause);
        let options = vkseq::ProgramOptions::default().scratch(scratch);
        assert_refused(rig.device.record().finish_with(&options), &["itself scratch"]);
        Ok(())
    });
}

#[test]
fn more_items_for_a_group_than_it_has_threads_are_refused() {
    on_device(|rig| {
        let (x, y) = (rig.random(F32, &[16], -1.0..1.0), rig.output(F32, &[16]));
        let mut typed = Launch::from(plain::Kernel { x: &*x, y: &y, gain: 1.0, shift: 0 });
        // Without a size in the launch, as from another compiler, it comes from the SPIR-V.
        for threads in [typed.threads, 0] {
            typed.threads = threads;
            // SAFETY: the tensors have one length and lie apart.
            let refusal =
                unsafe { rig.device.record().dispatch(typed.clone(), Grid::items(16, 16)) };
            assert_refused(refusal, &["`grid` has 16 items", "of 4 threads"]);
        }
        Ok(())
    });
}
