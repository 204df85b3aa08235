//! Cases for sampling, whose tokens must be the very same.

use std::fmt;

use rand::Rng;

use super::data::{Data, eager, exact_in_bf16};
use super::{Case, Outcome};
use crate::cpu::Cpu;
use crate::{Backend, RealRows, Result, Sampler, SamplingParams, TokenMask};

/// A random number this near to the border between two tokens could rightly give either.
const BORDER: f32 = 1e-4;

#[derive(Clone)]
pub struct SamplingCase {
    vocabulary: usize,
    /// With a mask, penalties and a probe.
    steered: bool,
    row_params: Vec<SamplingParams<'static>>,
}

impl fmt::Debug for SamplingCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} tokens, steered: {}", self.vocabulary, self.steered)
    }
}

/// The large case has more rows than one launch has scratch for.
pub fn cases(reference: &Cpu, large: bool) -> Result<Vec<SamplingCase>> {
    let settings = [
        (0.0, 0, 1.0),
        (1.0, 0, 1.0),
        (0.9, 50, 1.0),
        (1.0, 50, 0.8),
        (1.5, 1, 1.0),
        (0.7, 0, 0.0),
        (1.4, 0, 0.95),
        (2.0, 600, 0.9),
    ];
    let mut cases = Vec::new();
    let sizes: &[(usize, &[f32])] = match large {
        true => &[(152_064, &[0.03, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.1, 0.4])],
        false => &[(1, &[0.5]), (77, &[0.13, 0.9]), (3072, &[0.41, 0.83]), (151_939, &[0.62])],
    };
    for &(vocabulary, uniforms) in sizes {
        let params = |&(temperature, top_k, top_p): &_| {
            uniforms.iter().map(move |&uniform| SamplingParams {
                temperature,
                top_k,
                top_p,
                uniform,
                ..SamplingParams::GREEDY
            })
        };
        for steered in [false, true] {
            let mut case =
                SamplingCase { vocabulary, steered, row_params: settings.iter().flat_map(params).collect() };
            case.avoid_borders(reference)?;
            cases.push(case);
        }
    }
    Ok(cases)
}

impl SamplingCase {
    /// Moves each random number on until the reference gives one token on both sides of it.
    fn avoid_borders(&mut self, reference: &Cpu) -> Result<()> {
        loop {
            let shifted = |by: f32| {
                let row_params = self
                    .row_params
                    .iter()
                    .map(|&params| SamplingParams { uniform: params.uniform + by, ..params })
                    .collect();
                Self { row_params, ..*self }.run(&mut Data::new(reference)).map(|outcome| outcome.tokens)
            };
            let (below, above) = (shifted(-BORDER)?, shifted(BORDER)?);
            if below == above {
                return Ok(());
            }
            for (params, _) in
                self.row_params.iter_mut().zip(below.iter().zip(above)).filter(|(_, (a, b))| *a != b)
            {
                params.uniform = (params.uniform + 0.618) % 0.98 + 0.01;
            }
        }
    }
}

impl Case for SamplingCase {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (b, vocabulary, rows) = (data.backend, self.vocabulary, self.row_params.len());
        // A few likely tokens and a long tail, as in text. In bf16 many of them are tied.
        let mut logit =
            || exact_in_bf16(9.0 - 2.0 * data.random.random_range(3.0..vocabulary as f32 + 3.0).ln());
        let values: Vec<_> = (0..(rows + 1) * vocabulary).map(|_| logit()).collect();
        let logits = data.holding(&values, vocabulary, 0)?;
        let mask = TokenMask::new(vocabulary, |token| token % 3 != 1);
        let adjustments: Vec<_> = (0..1000).map(|index| (7 * index, (index % 5) as f32 - 2.0)).collect();
        let steer = |params| match self.steered {
            true => SamplingParams {
                probe: Some(0),
                repetition_penalty: 1.25,
                adjustments: &adjustments,
                allowed: Some(&mask),
                ..params
            },
            false => params,
        };
        // The last row is padding.
        let mut sampler = Sampler::with_passes(b, eager(rows + 1), vocabulary, 2)?;
        sampler.stage(
            b,
            self.row_params.iter().flat_map(|&params| [steer(SamplingParams::GREEDY), steer(params)]),
            eager(rows + 1),
        )?;
        b.sample(logits.input().columns(0..vocabulary.min(70)), &mut sampler, 0);
        b.sample(logits.input(), &mut sampler, 1);
        let (sampled, mut chosen) = (sampler.read(b, RealRows(rows))?, vec![0; rows + 1]);
        b.read_table(&sampler.chosen().table, &mut chosen)?;
        let logarithms =
            sampled.iter().flat_map(|row| [row.log_probability, row.probe_probability.max(1e-20).ln()]);
        Ok(Outcome {
            values: logarithms.collect(),
            tokens: [chosen, sampled.iter().map(|row| row.token).collect()].concat(),
        })
    }
}
