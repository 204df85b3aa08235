//! `antiphon check`: proves this machine's kernels, and needs no model.

use antiphon_kernels::check::{self, Finding, Work};
use antiphon_kernels::cuda::Cuda;
use antiphon_kernels::{Backend, Precision};
use anyhow::{Result, bail, ensure};
use clap::Args;

use crate::flags::ModelFlags;
use crate::hardware::Hardware;
use antiphon_config::Config;
use antiphon_models as models;

#[derive(Args)]
pub struct Options {
    /// Also time each kernel against the GPU's measured bandwidth or arithmetic
    #[arg(long)]
    bench: bool,
    /// Also compare operations at the sizes of a large model
    #[arg(long)]
    large: bool,
    #[command(flatten)]
    settings: ModelFlags,
}

pub fn run(options: Options) -> Result<()> {
    let config = options.settings.resolve()?;
    let hardware = Hardware::open(&config)?;
    println!("Checking {hardware}.");
    match hardware {
        Hardware::Cpu(..) if options.bench => {
            bail!("--bench times a GPU's kernels: for the CPU, use `antiphon bench`")
        }
        Hardware::Cpu(cpu, chosen) => compare(&*cpu, chosen.precision, &config, options.large),
        Hardware::Cuda(cuda, precision) => {
            compare(&*cuda, precision, &config, options.large)?;
            if precision != Precision::F32 {
                println!("\nChecking it in f32, which Piper's voices use.");
                compare(&*cuda.exact()?, Precision::F32, &config, options.large)?;
            }
            if options.bench { bench(&cuda, precision) } else { Ok(()) }
        }
    }
}

fn compare(backend: &impl Backend, precision: Precision, config: &Config, large: bool) -> Result<()> {
    let ladders = models::thinker_ladders(backend, config);
    let (mut cases, mut failed) = (0, 0);
    println!("\n{:<20}{:>6}{:>10}{:>10}", "operation", "cases", "error", "allowed");
    check::check(
        backend,
        precision,
        ladders,
        large,
        |Finding { operation, cases: count, error, tolerance, failures }| {
            let verdict = if failures.is_empty() { "ok" } else { "FAILED" };
            println!("{operation:<20}{count:>6}{error:>10.1e}{tolerance:>10.0e}  {verdict}");
            failures.iter().for_each(|failure| println!("    {failure}"));
            (cases, failed) = (cases + count, failed + failures.len());
        },
    )?;
    ensure!(failed == 0, "{failed} of {cases} cases differ from the reference");
    println!("All {cases} cases agree with plain f32 on the CPU, and every replay with a direct run.");
    Ok(())
}

fn bench(cuda: &Cuda, precision: Precision) -> Result<()> {
    println!("\nTiming it in {precision}. A share is of the first rate in the same unit.");
    println!("\n{:<30}{:>12}{:>18}{:>7}", "kernel", "time", "rate", "share");
    Ok(check::bench(cuda, |timing| {
        let unit = if matches!(timing.work, Work::Bytes(_)) { "GB/s" } else { "GFLOP/s" };
        let (rate, microseconds) = (timing.per_second() / 1e9, timing.time.as_secs_f64() * 1e6);
        println!(
            "{:<30}{microseconds:>9.1} us{rate:>10.1} {unit:<7}{:>6.0}%",
            timing.name,
            100.0 * timing.share
        );
    })?)
}
