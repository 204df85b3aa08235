//! Drawing tokens.

use antiphon_kernels::cpu::Cpu;
use antiphon_kernels::{
    Backend, Error, MAX_ADJUSTMENTS, RealRows, Sampled, Sampler, SamplingParams, TokenMask,
};

use crate::harness::{Device, Failures, Framed, Random, Result, eager, matrix, values};

/// Applies each row of parameters to the same logits, in one batch.
fn sample(
    cpu: &Cpu,
    logits: &[f32],
    row_params: &[SamplingParams],
) -> antiphon_kernels::Result<Vec<Sampled>> {
    let rows = row_params.len();
    let mut sampler = Sampler::new(cpu, eager(rows), logits.len())?;
    sampler.stage(cpu, row_params.iter().copied(), eager(rows))?;
    let logits = Framed::new(cpu, &matrix(rows, logits.len(), &logits.repeat(rows))).unwrap();
    cpu.sample(logits.input(), &mut sampler, 0);
    sampler.read(cpu, RealRows(rows))
}

fn tokens(cpu: &Cpu, logits: &[f32], row_params: &[SamplingParams]) -> Result<Vec<u32>> {
    Ok(sample(cpu, logits, row_params)?.iter().map(|sampled| sampled.token).collect())
}

#[test]
fn greedy_takes_the_best_token_wherever_it_lies() -> Result {
    for device in Device::all() {
        for vocabulary in [1, 15, 16, 17, 33] {
            for best in 0..vocabulary {
                // All negative, so that the zeros of a partial vector would win.
                let mut logits = vec![-9.0; vocabulary];
                logits[best] = -8.0;
                let row_params = [0.0, 1e-30, 0.01].map(|temperature| SamplingParams {
                    temperature,
                    uniform: 0.99,
                    ..SamplingParams::GREEDY
                });
                assert_eq!(
                    tokens(&device, &logits, &row_params)?,
                    [best as u32; 3],
                    "{device}, {vocabulary}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn the_first_of_equal_tokens_wins() -> Result {
    let narrowest = SamplingParams { temperature: 1.0, uniform: 0.99, ..SamplingParams::GREEDY };
    let row_params = [
        SamplingParams::GREEDY,
        SamplingParams { top_k: 1, ..narrowest },
        SamplingParams { top_p: 0.0, ..narrowest },
    ];
    for device in Device::all() {
        assert_eq!(tokens(&device, &[0.0, 2.0, 2.0, 2.0], &row_params)?, [1; 3], "{device}");
    }
    Ok(())
}

#[test]
fn a_mask_holds_at_the_edges_of_its_words_and_beats_any_adjustment() -> Result {
    let logits = values(&Random::new().matrix(1, 70, 5.0));
    for device in Device::all() {
        for only in [0, 31, 32, 63, 64, 69] {
            let mask = TokenMask::new(70, |token| token == only);
            let greedy =
                SamplingParams { allowed: Some(&mask), adjustments: &[(5, 100.0)], ..SamplingParams::GREEDY };
            let warm = [0.0, 1.0 - f32::EPSILON].map(|uniform| SamplingParams {
                temperature: 2.0,
                uniform,
                ..greedy
            });
            assert_eq!(tokens(&device, &logits, &[greedy, warm[0], warm[1]])?, [only; 3], "{device}");
        }
    }
    Ok(())
}

#[test]
fn probabilities_are_reported_before_and_after_the_adjustments() -> Result {
    let (mut failures, mut logits) = (Failures::default(), values(&Random::new().matrix(1, 70, 2.0)));
    (logits[3], logits[40], logits[69]) = (4.0, -1.0, 3.0);
    let mask = TokenMask::new(70, |token| token != 69);
    // The penalty divides or multiplies first, and a token beyond the vocabulary is ignored.
    let adjustments = &[(3, 0.5), (40, 5.0), (70, 9.0)];
    let mut adjusted = logits.clone();
    (adjusted[3], adjusted[40], adjusted[69]) = (2.5, 3.0, f32::NEG_INFINITY);
    let log_softmax = |logits: &[f32]| {
        let logits = matrix(1, 70, logits).squeeze(0)?;
        logits.broadcast_sub(&logits.exp()?.sum_keepdim(0)?.log()?)
    };
    let (before, after) = (log_softmax(&logits)?.exp()?, log_softmax(&adjusted)?);

    let greedy = SamplingParams {
        probe: Some(69),
        repetition_penalty: 2.0,
        adjustments,
        allowed: Some(&mask),
        ..SamplingParams::GREEDY
    };
    let warm = SamplingParams { temperature: 0.5, top_k: 2, uniform: 0.99, ..greedy };
    for device in Device::all() {
        for (sampled, token) in sample(&device, &logits, &[greedy, warm])?.into_iter().zip([40, 3]) {
            assert_eq!(sampled.token as usize, token, "{device}");
            failures.compare(&device, &[sampled.log_probability], &after.get(token)?, 1e-6);
            failures.compare(&device, &[sampled.probe_probability], &before.get(69)?, 1e-6);
        }
        assert_eq!(sample(&device, &logits, &[SamplingParams::GREEDY])?[0].probe_probability, 0.0);
    }
    Ok(())
}

#[test]
fn tokens_are_drawn_as_often_as_their_shortlist_says() -> Result {
    const DRAWS: usize = 500;
    const ODDS: [f32; 6] = [5.0, 40.0, 1.0, 20.0, 4.0, 30.0];
    let cases = [
        (1.0, 0, 1.0, ODDS),
        (0.5, 0, 1.0, ODDS.map(|odds| odds * odds)),
        (2.0, 0, 1.0, ODDS.map(f32::sqrt)),
        (1.0, 3, 1.0, [0.0, 40.0, 0.0, 20.0, 0.0, 30.0]),
        (1.0, 5, 1.0, [5.0, 40.0, 0.0, 20.0, 4.0, 30.0]),
        (1.0, 6, 1.0, ODDS),
        (1.0, 99, 0.75, [0.0, 40.0, 0.0, 20.0, 0.0, 30.0]),
        // The token that crosses top-p is kept.
        (1.0, 0, 0.69, [0.0, 40.0, 0.0, 0.0, 0.0, 30.0]),
        (1.0, 0, 0.71, [0.0, 40.0, 0.0, 20.0, 0.0, 30.0]),
        (1.0, 0, 0.96, [5.0, 40.0, 0.0, 20.0, 4.0, 30.0]),
        // Top-p is a share of what temperature and top-k leave.
        (1.0, 3, 0.75, [0.0, 40.0, 0.0, 0.0, 0.0, 30.0]),
        (0.5, 0, 0.8, [0.0, 16.0, 0.0, 0.0, 0.0, 9.0]),
    ];
    let mut failures = Failures::default();
    for (temperature, top_k, top_p, odds) in cases {
        let expected = (matrix(1, 6, &odds) / f64::from(odds.iter().sum::<f32>()))?;
        let uniforms = (0..DRAWS).map(|draw| (draw as f32 + 0.5) / DRAWS as f32);
        let row_params: Vec<_> = uniforms
            .map(|uniform| SamplingParams { temperature, top_k, top_p, uniform, ..SamplingParams::GREEDY })
            .collect();
        for device in Device::all() {
            let mut counts = [0.0; 6];
            for token in tokens(&device, &ODDS.map(f32::ln), &row_params)? {
                counts[token as usize] += 1.0;
            }
            let (case, step) = (format!("{device}, {temperature}, {top_k}, {top_p}"), 1.0 / DRAWS as f32);
            failures.compare(case, &counts.map(|count| count * step), &expected, step);
        }
    }
    Ok(())
}

#[test]
fn top_p_reaches_into_a_long_light_tail() -> Result {
    // Half of the mass is token 0, and the rest is spread evenly over 1000 more.
    let mut logits = vec![0.0; 1001];
    logits[0] = 1000_f32.ln();
    let last = SamplingParams { temperature: 1.0, top_p: 0.75025, uniform: 0.9999, ..SamplingParams::GREEDY };
    for device in Device::all() {
        assert_eq!(tokens(&device, &logits, &[last])?, [501], "{device}");
    }
    Ok(())
}

#[test]
fn logits_that_are_not_numbers_are_an_error() {
    let warm = SamplingParams { temperature: 1.0, uniform: 0.5, ..SamplingParams::GREEDY };
    let one_bad = |token: usize, bad| (0..20).map(|index| if index == token { bad } else { 1.0 }).collect();
    let mut cases: Vec<Vec<f32>> = vec![vec![f32::NAN; 20], vec![f32::NEG_INFINITY; 20]];
    cases.extend((0..20).flat_map(|token| [one_bad(token, f32::NAN), one_bad(token, f32::INFINITY)]));
    for device in Device::all() {
        for logits in &cases {
            for params in [
                SamplingParams::GREEDY,
                warm,
                SamplingParams { top_k: 3, ..warm },
                SamplingParams { top_p: 0.5, ..warm },
            ] {
                let result = sample(&device, logits, &[params]);
                assert!(matches!(result, Err(Error::InvalidLogits)), "{device}, {logits:?}: {result:?}");
            }
        }
    }
}

#[test]
fn a_row_that_is_not_numbers_leaves_the_others_their_tokens() -> Result {
    for cpu in &Device::all() {
        let cpu: &Cpu = cpu;
        let mut sampler = Sampler::new(cpu, eager(3), 2)?;
        sampler.stage(cpu, [SamplingParams::GREEDY; 3], eager(3))?;
        let logits = Framed::new(cpu, &matrix(3, 2, &[0.0, 1.0, f32::NAN, 1.0, 1.0, 0.0]))?;
        cpu.sample(logits.input(), &mut sampler, 0);
        let drawn = sampler.read_each(cpu, RealRows(3))?;
        assert_eq!(
            drawn.iter().map(|row| row.map(|row| row.token)).collect::<Vec<_>>(),
            [Some(1), None, Some(0)]
        );
    }
    Ok(())
}

#[test]
fn nothing_of_an_earlier_step_stays_in_a_row() -> Result {
    let (cpu, mask): (&Cpu, _) = (&Device::all()[0], TokenMask::new(3, |token| token == 0));
    let (mut sampler, logits) =
        (Sampler::new(cpu, eager(1), 3)?, Framed::new(cpu, &matrix(1, 3, &[0.0, 1.0, 2.0]))?);
    let restricted =
        SamplingParams { allowed: Some(&mask), adjustments: &[(2, -9.0)], ..SamplingParams::GREEDY };
    for (params, token) in [(restricted, 0), (SamplingParams::GREEDY, 2)] {
        sampler.stage(cpu, [params], eager(1))?;
        cpu.sample(logits.input(), &mut sampler, 0);
        assert_eq!(sampler.read(cpu, RealRows(1))?[0].token, token);
    }
    Ok(())
}

#[test]
fn more_draws_or_adjustments_than_fit_are_refused() -> Result {
    let cpu: &Cpu = &Device::all()[0];
    let adjustments: Vec<_> = (0..=MAX_ADJUSTMENTS as u32).map(|token| (token, 1.0)).collect();
    let adjusted =
        |count| vec![SamplingParams { adjustments: &adjustments[..count], ..SamplingParams::GREEDY }; 2];
    let mut sampler = Sampler::new(cpu, eager(2), 2000)?;
    sampler.stage(cpu, adjusted(MAX_ADJUSTMENTS), eager(2))?;
    for (row_params, bucket) in [(adjusted(MAX_ADJUSTMENTS + 1), 2), (adjusted(0), 1), (adjusted(0), 3)] {
        assert!(matches!(sampler.stage(cpu, row_params, eager(bucket)), Err(Error::Capacity { .. })));
    }
    Ok(())
}
