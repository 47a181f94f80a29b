//! Compiles the window's shaders.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};

const SOURCE: &str = "src/window/picture.wgsl";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    if let Err(error) = compile() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn compile() -> Result<(), Box<dyn Error>> {
    let text = fs::read_to_string(SOURCE)?;
    let module = naga::front::wgsl::parse_str(&text)
        .map_err(|error| error.emit_to_string_with_path(&text, SOURCE))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::IMMEDIATES)
        .validate(&module)
        .map_err(|error| error.emit_to_string_with_path(&text, SOURCE))?;
    // With no flags, y points down, as it does in Vulkan.
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        ..Default::default()
    };
    let words = spv::write_vec(&module, &info, &options, None)?;
    let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("picture.spv"), bytes)?)
}
