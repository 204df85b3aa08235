//! `antiphon check`: proves this machine's kernels, and needs no model.

use std::path::PathBuf;
use std::rc::Rc;

use antiphon_config::Config;
use antiphon_kernels::check::{self, Finding, Work};
use antiphon_kernels::cuda::Cuda;
use antiphon_kernels::{Backend, Precision};
use antiphon_models as models;
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;

use crate::flags::ModelFlags;
use crate::hardware::Hardware;
use crate::placement::Placement;

#[derive(Args)]
pub struct Options {
    /// Also time each kernel against the GPU's measured bandwidth or arithmetic
    #[arg(long)]
    bench: bool,
    /// Also compare operations at the sizes of a large model
    #[arg(long)]
    large: bool,
    /// Also write what was found to this file, whether or not it passed
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    settings: ModelFlags,
}

#[derive(Default, Serialize)]
struct Report {
    device: String,
    operations: Vec<Operation>,
    timings: Vec<Timing>,
}

#[derive(Serialize)]
struct Operation {
    name: &'static str,
    precision: String,
    cases: usize,
    error: f32,
    allowed: f32,
    failures: Vec<String>,
}

#[derive(Serialize)]
struct Timing {
    name: String,
    microseconds: f64,
    rate: f64,
    unit: &'static str,
    share: f64,
}

pub fn run(Options { bench, large, json, settings }: Options) -> Result<()> {
    let (config, mut reports) = (settings.resolve()?, Vec::new());
    let placements = Placement::of(&config)?;
    let verdict = placements.iter().try_for_each(|placement| {
        let hardware = Hardware::open(placement, &config)?;
        let report = reports.push_mut(Report { device: hardware.to_string(), ..Report::default() });
        println!("Checking {}.", report.device);
        match hardware {
            Hardware::Cpu(..) if bench && placements.len() == 1 => {
                bail!("--bench times a GPU's kernels: for the CPU, use `antiphon bench`")
            }
            Hardware::Cpu(cpu, _) => report.compare(&*cpu, &config, large),
            Hardware::Cuda(cuda) => {
                report.compare(&*cuda, &config, large)?;
                if cuda.precision() != Precision::F32 {
                    println!("\nChecking it in f32, which vocoders use.");
                    report.compare(&*cuda.exact()?, &config, false)?;
                }
                if bench { report.bench(&cuda) } else { Ok(()) }
            }
        }
    });
    if let Some(path) = json {
        std::fs::write(&path, serde_json::to_string_pretty(&reports)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    verdict
}

impl Report {
    fn compare(&mut self, backend: &impl Backend, config: &Config, large: bool) -> Result<()> {
        let (mut total, mut failed) = (0, 0);
        println!("\n{:<20}{:>6}{:>10}{:>10}", "operation", "cases", "error", "allowed");
        check::check(backend, models::thinker_ladders(backend, config), large, |finding| {
            let Finding { operation: name, cases, error, tolerance: allowed, failures } = finding;
            let verdict = if failures.is_empty() { "ok" } else { "FAILED" };
            println!("{name:<20}{cases:>6}{error:>10.1e}{allowed:>10.0e}  {verdict}");
            failures.iter().for_each(|failure| println!("    {failure}"));
            (total, failed) = (total + cases, failed + failures.len());
            let precision = backend.precision().to_string();
            self.operations.push(Operation { name, precision, cases, error, allowed, failures });
        })?;
        ensure!(failed == 0, "{failed} of {total} cases differ from the reference");
        println!("All {total} cases agree with plain f32 on the CPU, and every replay with a direct run.");
        Ok(())
    }

    fn bench(&mut self, cuda: &Rc<Cuda>) -> Result<()> {
        println!("\nTiming it in {}. A share is of the first rate in the same unit.", cuda.precision());
        println!("\n{:<32}{:>12}{:>18}{:>7}", "kernel", "time", "rate", "share");
        Ok(check::bench(cuda, |timing| {
            let unit = if matches!(timing.work, Work::Bytes(_)) { "GB/s" } else { "GFLOP/s" };
            let (rate, microseconds) = (timing.per_second() / 1e9, timing.time.as_secs_f64() * 1e6);
            let check::Timing { name, share, .. } = timing;
            println!("{name:<32}{microseconds:>9.1} us{rate:>10.1} {unit:<7}{:>6.0}%", 100.0 * share);
            self.timings.push(Timing { name, microseconds, rate, unit, share });
        })?)
    }
}
