//! TEMPORARY.
use anyhow::Result;
use rayon::prelude::*;
use std::time::Instant;
use vkseq::*;

pub fn run(script: &str) -> anyhow::Result<()> {
    let options = DeviceOptions::default();
    let device = Device::new(&options)?;
    let text = std::fs::read_to_string(script)?;
    let lines: Vec<Vec<&str>> =
        text.lines().map(|l| l.split('|').map(str::trim).collect()).collect();
    let start = Instant::now();
    for lines in lines.chunks(12) {
        let all: Vec<_> = lines
            .par_iter()
            .map(|line| -> Result<_> {
                let work = crate::rows::prepare(&device, &options, line[0])?;
                let programs: Vec<_> = line[1..]
                    .par_iter()
                    .map(|variant| {
                        TUNING.set((variant.to_string(), String::new()));
                        let mut rec = work.device.record();
                        let program = (work.record)(&mut rec)
                            .and_then(|()| rec.finish_with(&ProgramOptions::default().timed(true)));
                        (variant, TUNING.take().1, program)
                    })
                    .collect();
                Ok((work, programs))
            })
            .collect();
        eprintln!("compiled at {:?}", start.elapsed());
        for (line, prepared) in lines.iter().zip(all) {
            let (work, programs) = match prepared {
                Ok(p) => p,
                Err(e) => {
                    println!("{} {e}", line[0]);
                    continue;
                }
            };
            let mut out = Vec::new();
            for (variant, note, program) in programs {
                let Ok(program) = program else { continue };
                let mut times = Vec::new();
                let mut bad = String::new();
                for i in 0..7 {
                    program.submit()?.wait()?;
                    times.push(program.gpu_time()?.as_secs_f64() * 1e6);
                    if program.rescues() > 0 {
                        bad += " RESCUED";
                        break;
                    }
                    if i == 0 && work.first_run.is_none() {
                        for e in work.expected.iter().take(2).filter(|e| e.tensor.len() < 4 << 20) {
                            if let Err(e) = e.check() {
                                bad = format!(" WRONG {e}");
                            }
                        }
                    }
                }
                times.sort_by(f64::total_cmp);
                out.push((times[times.len() / 2], format!("{variant}{note}{bad}")));
            }
            out.sort_by(|a, b| a.0.total_cmp(&b.0));
            println!("# {}", line[0]);
            for (t, text) in out {
                println!("{t:.1} {text}");
            }
        }
    }
    eprintln!("done at {:?}", start.elapsed());
    Ok(())
}
