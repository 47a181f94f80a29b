//! What the driver tells of the pipelines: a table by kernel for `--profile`, and a file for `--pipelines`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use vkseq::PipelineReport;

type Statistic = fn(&PipelineReport) -> Option<usize>;

const USUAL: [(&str, Statistic); 4] = [
    ("registers", PipelineReport::registers),
    ("spills", PipelineReport::spills),
    ("scratch_bytes", PipelineReport::scratch_bytes),
    ("shared_bytes", PipelineReport::shared_bytes),
];

/// With the most of each statistic among a kernel's pipelines. None if the driver tells none.
pub fn table(pipelines: &[PipelineReport]) -> Option<String> {
    let is_told = |(_, of): &(&str, Statistic)| pipelines.iter().any(|own| of(own).is_some());
    let columns = Vec::from_iter(USUAL.into_iter().filter(is_told));
    let mut kernels = BTreeMap::<&str, Vec<&PipelineReport>>::new();
    pipelines.iter().for_each(|own| kernels.entry(own.kernel).or_default().push(own));
    let width = kernels.keys().map(|name| name.len()).max().filter(|_| !columns.is_empty())?;

    let mut table = format!("{:<width$}{:>11}", "kernel", "pipelines");
    table.extend(columns.iter().map(|(name, _)| format!("{:>15}", name.replace('_', " "))));
    for (kernel, own) in kernels {
        table += &format!("\n{kernel:<width$}{:>11}", own.len());
        let most = |of: Statistic| own.iter().filter_map(|own| of(own)).max().unwrap_or(0);
        table.extend(columns.iter().map(|&(_, of)| format!("{:>15}", most(of))));
    }
    Some(table)
}

/// A JSON object a line, for each pipeline.
pub fn write(pipelines: &[PipelineReport], file: &mut dyn Write) -> io::Result<()> {
    pipelines.iter().try_for_each(|own| {
        let mut line = json!({
            "kernel": own.kernel,
            "constants": own.constants,
            "formula": own.formula,
            "compile_seconds": own.compile_time.as_secs_f64(),
            "statistics": Value::from_iter(own.statistics.iter().cloned()),
        });
        USUAL.iter().for_each(|(name, of)| line[name] = of(own).into());
        writeln!(file, "{line}")
    })
}
