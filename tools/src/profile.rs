//! `--profile`: a Chrome trace of the dispatches, and a table of GPU time by operation.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use vkseq::Span;

use crate::console::note;
use crate::output::Output;

/// Trace viewers struggle with more.
const MOST_TRACED: usize = 500_000;

pub fn report(spans: &[Span], trace: &Output) -> Result<()> {
    note(table(spans));
    if spans.len() > MOST_TRACED {
        note(format_args!("the trace holds the first {MOST_TRACED} dispatches"));
    }
    trace.write(|file| write_trace(&spans[..spans.len().min(MOST_TRACED)], file))
}

fn table(spans: &[Span]) -> String {
    let mut totals = BTreeMap::<&str, (Duration, usize)>::new();
    for span in spans {
        let (time, dispatches) = totals.entry(span.operation).or_default();
        *time += span.duration;
        *dispatches += 1;
    }
    let total: Duration = spans.iter().map(|span| span.duration).sum();
    let mut rows = Vec::from_iter(totals);
    rows.sort_by_key(|&(_, (time, _))| Reverse(time));
    rows.push(("total", (total, spans.len())));

    let mut table =
        format!("{:<24}{:>12}{:>8}{:>12}", "operation", "GPU ms", "share", "dispatches");
    for (operation, (time, dispatches)) in rows {
        let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
        let time = 1e3 * time.as_secs_f64();
        table += &format!("\n{operation:<24}{time:>12.3}{share:>7.1}%{dispatches:>12}");
    }
    table
}

/// Each dispatch is a slice, under a slice for each label that it shares with its neighbours.
fn write_trace(spans: &[Span], file: &mut dyn Write) -> io::Result<()> {
    let origin = spans.first().map_or(Duration::ZERO, |span| span.start);
    let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
    let track =
        json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": 1, "args": {"name": "GPU"}});
    write!(file, "{{\"traceEvents\":[\n{track}")?;
    let mut slice = |name: &str, category: &str, run: &[Span]| {
        let (start, last) = (run[0].start, &run[run.len() - 1]);
        let event = json!({
            "name": name, "cat": category, "ph": "X", "pid": 1, "tid": 1,
            "ts": microseconds(start.saturating_sub(origin)),
            "dur": microseconds((last.start + last.duration).saturating_sub(start)),
        });
        write!(file, ",\n{event}")
    };
    for depth in 0..spans.iter().map(|span| span.labels.len()).max().unwrap_or(0) {
        let is_same_run = |a: &Span, b: &Span| {
            a.labels.get(..=depth) == b.labels.get(..=depth) && a.start + a.duration == b.start
        };
        for run in spans.chunk_by(is_same_run) {
            run[0].labels.get(depth).map_or(Ok(()), |label| slice(label, "label", run))?;
        }
    }
    spans.chunks(1).try_for_each(|one| slice(one[0].kernel, "dispatch", one))?;
    writeln!(file, "\n]}}")
}
