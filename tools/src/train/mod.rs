//! `vkseq train`.

mod batches;
mod corpus;
mod destination;
mod interruption;
mod meter;
mod plot;
mod report;
mod scorer;
mod settings;
mod step;
mod trainer;

use std::io::{Write, stdout};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use crate::console::note;
use crate::language::{Checkpoint, Sampling, Tokens};
use crate::output::Output;
use crate::progress::Observer;
use crate::session::{Options, Session};
use corpus::Corpus;
use destination::Destination;
use interruption::Interruption;
use meter::Meter;
use report::Report;
use scorer::Scorer;
use settings::Settings;
use trainer::{Run, Trainer};

#[derive(Args)]
pub struct Train {
    #[command(flatten)]
    texts: corpus::Files,
    /// Writes the model here after each epoch, at the end and when interrupted
    #[arg(long, value_name = "CHECKPOINT")]
    out: Option<PathBuf>,
    /// Goes on from a checkpoint, with its settings
    #[arg(long, value_name = "CHECKPOINT")]
    resume: Option<PathBuf>,
    /// Draws the loss curves
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Shows the loss and the hidden state live; closing the window ends training
    #[arg(long)]
    window: bool,
    /// Prints one JSON object in place of the report and the sample
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: settings::Flags,
}

/// A run whose files have all been read or checked. It needs no device so far.
struct Job {
    settings: Settings,
    corpus: Corpus,
    resumed: Option<Checkpoint>,
    out: Option<Destination>,
    plot: Option<Output>,
    json: bool,
}

impl Train {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let job = self.prepare()?;
        let files = self.texts.paths().chain(&self.resume).chain(&self.out).chain(&self.plot);
        if self.window {
            return crate::window::show(options, files, |session, draw| job.run(session, draw));
        }
        let session = options.open(files)?;
        let status = job.run(&session, &mut |_| Ok(ControlFlow::Continue(())))?;
        session.close()?;
        Ok(status)
    }

    fn prepare(&self) -> Result<Job> {
        let resumed = self.resume.as_deref().map(Checkpoint::open).transpose()?;
        let earlier: Option<Run> = resumed.as_ref().map(Checkpoint::resume).transpose()?;
        let settings = match (&earlier, &self.texts.text) {
            (Some(earlier), _) => self.flags.over_checkpoint(earlier.settings)?,
            (None, Some(_)) => self.flags.over_defaults(Settings::DEFAULT)?,
            (None, None) => self.flags.over_defaults(Settings::DEMONSTRATION)?,
        };
        let corpus = self.texts.read(&settings, resumed.as_ref().map(|from| &from.vocabulary))?;
        ensure!(
            earlier.is_none_or(|earlier| earlier.text_checksum == corpus.checksum()),
            "the checkpoint was not trained on {}; give the TEXT and --valid that it began with",
            corpus.name
        );
        let out = self.out.as_ref().map(|out| Output::new(out, self.texts.paths()));
        let others = self.texts.paths().chain(&self.resume).chain(&self.out);
        let plot = self.plot.as_ref().map(|plot| Output::new(plot, others));
        let (out, plot) = (out.transpose()?, plot.transpose()?);
        if out.is_some() {
            Checkpoint::check_room(&corpus.vocabulary, settings.layers.get())?;
        }
        let out = out.map(|out| Destination::new(out, self.resume.as_deref()));
        Ok(Job { settings, corpus, resumed, out, plot, json: self.json })
    }
}

impl Job {
    /// Trains and reports. When the observer breaks, the run ends as it does after its last step.
    fn run(&self, session: &Session, observer: &mut Observer<'_>) -> Result<ExitCode> {
        let mut trainer = Trainer::new(session, self).map_err(advise_on_size)?;
        let interruption = &Interruption::catch(self.out.is_some())?;
        self.announce(&trainer);
        let trained = self.train(&mut trainer, interruption, observer);
        let flushed = self.out.as_ref().map_or(Ok(()), Destination::flush);
        if let (Err(_), Err(also)) = (&trained, &flushed) {
            note(format_args!("{also:#}"));
        }
        let valid_loss = trained?;
        flushed?;
        self.draw(&trainer)?;

        let test_loss = match &self.corpus.test {
            Some(test) if valid_loss.is_some() => {
                Scorer::new(&trainer.model, test)?.score(interruption)?
            }
            _ => None,
        };
        match valid_loss.filter(|_| !interruption.has_come()) {
            Some(valid_loss) => self.report(&trainer, valid_loss, test_loss)?,
            None => {
                let saved =
                    self.out.as_ref().map(|out| format!("; saved to {}", out.path().display()));
                let steps = trainer.history.steps();
                note(format_args!("interrupted after {steps} steps{}", saved.unwrap_or_default()));
                return Ok(interruption.status());
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Gives the validation loss of the best model, unless the run was interrupted. Either way it is saved.
    fn train(
        &self,
        trainer: &mut Trainer<'_>,
        interruption: &Interruption,
        observer: &mut Observer<'_>,
    ) -> Result<Option<f32>> {
        let mut meter = Meter::new(&trainer.history)?;
        trainer.train(interruption, &mut |progress| {
            meter.show(progress);
            if interruption.has_come() {
                return Ok(ControlFlow::Break(()));
            }
            observer(progress)
        })?;
        drop(meter);
        let valid_loss =
            if interruption.has_come() { None } else { trainer.finish(interruption)? };
        if valid_loss.is_none() {
            trainer.suspend()?;
        }
        Ok(valid_loss)
    }

    fn announce(&self, trainer: &Trainer<'_>) {
        let Corpus { name, vocabulary, train, .. } = &self.corpus;
        let (tokens, distinct) = (train.len(), vocabulary.list.len());
        note(format_args!("text: {name}, {tokens} tokens to learn from, {distinct} distinct"));
        let (steps, last_step) = (trainer.history.steps(), trainer.last_step());
        let Settings { cell, layers, hidden, .. } = self.settings;
        let cell = cell.title();
        let memory = trainer.model.device().usage().bytes as f64 / f64::from(1 << 20);
        note(format_args!(
            "model: {cell} of {layers} x {hidden}, {memory:.1} MiB on the device, {last_step} steps"
        ));
        if self.resumed.is_some() {
            let advice =
                if steps < last_step { "" } else { "; raise --epochs or --max-steps to go on" };
            note(format_args!("resumed after {steps} steps{advice}"));
        }
        match &self.out {
            Some(out) => out.announce(),
            None if self.json => {}
            None => note("the model will not be saved, since there is no --out"),
        }
    }

    fn draw(&self, trainer: &Trainer<'_>) -> Result<()> {
        let draw = |svg: &mut dyn Write| plot::write(svg, &self.corpus.name, &trainer.history);
        self.plot.as_ref().map_or(Ok(()), |plot| plot.write(draw))
    }

    fn report(&self, trainer: &Trainer<'_>, valid_loss: f32, test_loss: Option<f32>) -> Result<()> {
        let Trainer { model, history, .. } = trainer;
        let report = Report {
            steps: history.steps(),
            train_loss: history.train_loss(),
            valid_loss,
            test_loss,
            tokens_per_second: history.tokens_per_second(),
        };
        if self.json {
            return Ok(writeln!(stdout(), "{}", serde_json::to_string(&report)?)?);
        }
        writeln!(stdout(), "{report}\nsample:")?;
        let sampling = Sampling {
            prompt: String::new(),
            length: if self.settings.tokens == Tokens::Word { 80 } else { 400 },
            temperature: Sampling::TEMPERATURE,
            seed: self.settings.seed,
        };
        sampling.write(model, &self.corpus.vocabulary, &mut stdout())?;
        Ok(writeln!(stdout())?)
    }
}

/// The library's refusals speak of tensors, and the user chose flags.
fn advise_on_size(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(vkseq::Error::Limit { .. } | vkseq::Error::OutOfMemory { .. }) => {
            anyhow::anyhow!("{error}; lower --batch, --seq-len or the size of the model")
        }
        _ => error,
    }
}
