//! Proves a device: every operation against plain f32 on the CPU, and every bucket's replay against running it.
//!
//! Inputs come from a seed and are exact in bf16, so both sides start from the same numbers. Weights that the device
//! quantises are rounded to the same levels for the reference.

mod attention;
mod bench;
mod buckets;
mod data;
mod experts;
mod products;
mod rows;
mod sampling;
mod sequences;
#[cfg(test)]
mod tests;
mod weights;

use std::fmt::Debug;

pub use self::bench::{Timing, Work, bench};
use self::data::Data;
use crate::cpu::{Cpu, Isa, Options};
use crate::{Backend, DeviceKind, Ladder, Precision, Result};

/// How one operation fared.
pub struct Finding {
    pub operation: &'static str,
    pub cases: usize,
    /// The largest error of any value, relative to its size plus the root mean square of its output.
    pub error: f32,
    pub tolerance: f32,
    /// Each case that failed, and how.
    pub failures: Vec<String>,
}

#[derive(Default)]
struct Outcome {
    values: Vec<f32>,
    /// These have no tolerance.
    tokens: Vec<u32>,
}

impl From<Vec<f32>> for Outcome {
    fn from(values: Vec<f32>) -> Self {
        Self { values, tokens: Vec::new() }
    }
}

/// Some work that any backend can do, and that should give the same on all.
trait Case: Debug {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome>;
}

/// Reports each operation as it is done. `large` adds cases at the sizes of a large model.
pub fn check<B: Backend>(
    device: &B,
    [sequences, tokens]: [Ladder; 2],
    large: bool,
    mut report: impl FnMut(Finding),
) -> Result<()> {
    let precision = device.precision();
    let rounding = match precision {
        Precision::F32 | Precision::Int8 => Precision::F32,
        Precision::Bf16 | Precision::Int4 | Precision::Fp8 => precision,
    };
    let plain = Options { isa: Isa::portable(), reference: true, ..Options::new(rounding) };
    let sides = Sides { device, reference: &Cpu::new(plain)? };
    let tolerance = match precision {
        Precision::F32 => 1e-4,
        // The CPU rounds activations to int8.
        _ if device.kind() != DeviceKind::Gpu => 5e-2,
        _ => 2e-2,
    };
    report(sides.compare("load", weights::loadings(), tolerance));
    report(sides.compare("embed", rows::selections(false), tolerance));
    report(sides.compare("embed_sum", rows::sums(), tolerance));
    report(sides.compare("gather", rows::selections(true), tolerance));
    report(sides.compare("norm", rows::norms(), tolerance));
    report(sides.compare("gate", rows::gates(), tolerance));
    report(sides.compare("linear", products::linears(), tolerance));
    report(sides.compare("normed_linear", products::normed(false), tolerance));
    // A gate multiplies two rounded products, and in an expert a third follows.
    report(sides.compare("normed_swiglu", products::normed(true), 2.0 * tolerance));
    report(sides.compare("experts", experts::mixtures(), 4.0 * tolerance));
    report(sides.compare("carry", rows::carries(), tolerance));
    report(sides.compare("convolve", products::convolutions(), tolerance));
    report(sides.compare("instance norm", sequences::instance_norms(), 2.0 * tolerance));
    report(sides.compare("lstm", sequences::lstms(), tolerance));
    report(sides.compare("rotate_and_store", attention::rotations(false), 2.0 * tolerance));
    report(sides.compare("rotate_and_attend", attention::rotations(true), 2.0 * tolerance));
    report(sides.compare("attend", attention::batches(false), tolerance));
    report(sides.compare("attention_weights", attention::batches(true), tolerance));
    report(sides.compare("sample", sampling::cases(sides.reference, false)?, 1e-4));
    // A whole layer rounds a dozen times.
    report(sides.compare("decode buckets", buckets::bucket_cases(&sequences, true), 4.0 * tolerance));
    report(sides.compare("prefill buckets", buckets::bucket_cases(&tokens, false), 4.0 * tolerance));
    if large {
        report(sides.compare("large load", weights::large_loadings(), tolerance));
        report(sides.compare("large linear", products::large_linears(), tolerance));
        report(sides.compare("large experts", experts::large_mixtures(), 4.0 * tolerance));
        report(sides.compare("large attend", attention::large_batches(), tolerance));
        report(sides.compare("large sample", sampling::cases(sides.reference, true)?, 1e-4));
    }
    Ok(())
}

struct Sides<'a, B> {
    device: &'a B,
    reference: &'a Cpu,
}

impl<B: Backend> Sides<'_, B> {
    fn compare(&self, operation: &'static str, cases: Vec<impl Case>, tolerance: f32) -> Finding {
        let mut finding =
            Finding { operation, cases: cases.len(), error: 0.0, tolerance, failures: Vec::new() };
        for case in cases {
            let outcomes = case
                .run(&mut Data::new(self.device))
                .and_then(|actual| Ok((actual, case.run(&mut Data::new(self.reference))?)));
            let failure = match outcomes {
                Ok((actual, expected)) => finding.judge(&actual, &expected),
                Err(error) => Some(error.to_string()),
            };
            finding.failures.extend(failure.map(|failure| format!("{case:?}: {failure}")));
        }
        finding
    }
}

impl Finding {
    /// Says what is wrong with `actual`, if anything.
    fn judge(&mut self, actual: &Outcome, expected: &Outcome) -> Option<String> {
        assert_eq!(
            (actual.values.len(), actual.tokens.len()),
            (expected.values.len(), expected.tokens.len())
        );
        if let Some(draw) =
            (0..actual.tokens.len()).find(|&draw| actual.tokens[draw] != expected.tokens[draw])
        {
            return Some(format!(
                "draw {draw} is token {}, not {}",
                actual.tokens[draw], expected.tokens[draw]
            ));
        }
        let squares: f64 = expected.values.iter().map(|&value| f64::from(value).powi(2)).sum();
        let typical = (squares / expected.values.len() as f64).sqrt() as f32 + f32::MIN_POSITIVE;
        let errors =
            actual.values.iter().zip(&expected.values).map(|(a, e)| (a - e).abs() / (e.abs() + typical));
        // In this order NaN is above every number.
        let (index, error) = errors.map(f32::abs).enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        self.error = std::cmp::max_by(self.error, error, f32::total_cmp);
        (error.is_nan() || error > self.tolerance)
            .then(|| format!("value {index} is {}, not {}", actual.values[index], expected.values[index]))
    }
}
