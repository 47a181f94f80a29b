use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::ProgressBar;
use vkseq_onnx::Model;

use super::files::{self, Arrays, Format};
use super::{Job, Roles};
use crate::console::note;
use crate::output::Output;
use crate::session::Options;

#[derive(Args)]
pub struct Infer {
    /// An .onnx file
    model: PathBuf,
    /// Safetensors, .npz or .npy files with the inputs by name. An input with one axis too many holds frames along its first
    #[arg(required = true)]
    inputs: Vec<PathBuf>,
    /// The file to write the outputs to: .npz, .npy, or else safetensors
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    roles: Roles,
}

impl Infer {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let (model, format) = (Model::open(&self.model)?, Format::of(&self.out));
        let read =
            Vec::from_iter(self.inputs.iter().chain([&self.model]).chain(model.data_files()));
        let (out, inputs) =
            (Output::new(&self.out, read.iter().copied())?, self.read_inputs(&model)?);
        let feeding = BTreeSet::from_iter(self.roles.state.iter().map(|(_, output)| output));
        let plain = model.outputs().iter().filter(|port| !feeding.contains(&port.name)).count();
        ensure!(
            format != Format::Npy || plain == 1,
            "a .npy file holds one array, but the model has {plain} outputs besides its state; write an .npz"
        );

        let session = options.open(read.into_iter().chain([&self.out]))?;
        let mut job = Job::new(&session, &model, &self.roles, inputs)?;
        let (bar, mut times) = (ProgressBar::new(job.frames.unwrap_or(1) as u64), Vec::new());
        let outputs = job.run(|time| {
            times.push(time);
            bar.inc(1);
        });
        bar.finish_and_clear();
        let (outputs, dispatches) = (outputs?, job.runner.dispatches());
        drop(job);
        session.close()?;
        let contents = format.contents(&outputs)?;
        out.write(|file| file.write_all(&contents))?;
        let (frames, first) = (times.len(), times.remove(0));
        times.sort();
        let median = times
            .get(times.len() / 2)
            .map(|median| format!(", and the median of the others {median:.1?}"));
        note(format_args!(
            "{frames} frame(s) of {dispatches} dispatches; from its inputs to its outputs the first took {first:.1?} with its preparation{}",
            median.unwrap_or_default()
        ));
        Ok(ExitCode::SUCCESS)
    }

    /// A lone array whose name is none of the model's is for the only input that is left.
    fn read_inputs(&self, model: &Model) -> Result<Arrays> {
        let mut all = Arrays::new();
        for path in &self.inputs {
            for (name, array) in files::read(path)? {
                ensure!(
                    !all.contains_key(&name),
                    "{}: `{name}` is given a second time",
                    path.display()
                );
                all.insert(name, array);
            }
        }
        let with_roles = self.roles.inputs()?;
        let left = Vec::from_iter(model.inputs().iter().filter(|port| {
            !port.has_default && !all.contains_key(&port.name) && !with_roles.contains(&*port.name)
        }));
        let inputs = BTreeSet::from_iter(model.inputs().iter().map(|port| &port.name));
        let strangers = Vec::from_iter(all.keys().filter(|name| !inputs.contains(name)).cloned());
        if let ([port], [name]) = (&left[..], &strangers[..]) {
            ensure!(
                model.outputs().iter().all(|output| output.name != *name),
                "`{name}` is an output of the model, and its input `{}` is not given",
                port.name
            );
            let array = all.remove(name);
            all.extend(array.map(|array| (port.name.clone(), array)));
        }
        Ok(all)
    }
}
