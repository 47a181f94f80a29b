//! Runs the `spirv-val` that `SPIRV_VAL` names on every module.

use std::env;
use std::path::Path;
use std::process::Command;

const BINDINGS: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.rs"));

#[test]
fn every_module_is_valid_for_vulkan_1_2() {
    let Some(validator) = env::var_os("SPIRV_VAL") else {
        assert!(env::var_os("CI").is_none(), "set SPIRV_VAL to the path of a current spirv-val");
        return eprintln!("skipped: set SPIRV_VAL to the path of a current spirv-val");
    };
    // The folder may still hold modules of an earlier build, so the bindings say which count.
    let files: Vec<_> = BINDINGS.split('"').filter(|text| text.ends_with(".spv")).collect();
    assert!(files.contains(&"copy.copy.spv"), "the bindings name only {files:?}");
    for file in files {
        let path = Path::new(env!("OUT_DIR")).join(file);
        let mut command = Command::new(&validator);
        let output = command.args(["--target-env", "vulkan1.2"]).arg(path).output();
        let output = output.unwrap_or_else(|cause| panic!("{}: {cause}", validator.display()));
        assert!(output.status.success(), "{file}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
