//! The operations over whole sequences: the instance norm, modulation and the LSTM.

use std::ops::Range;

use antiphon_kernels::cpu::{Cpu, Options};
use antiphon_kernels::{Backend, Segment, Segments, Snake, Storage};
use candle_core::Tensor;

use crate::harness::{Device, Failures, Framed, Random, Result, bits, values};

const EPSILON: f32 = 1e-5;

fn staged(cpu: &Cpu, sequences: &[Range<usize>]) -> Result<Segments<Cpu>> {
    let mut segments = Segments::new(cpu, sequences.len() + 1)?;
    segments.stage(cpu, sequences.iter().cloned().map(Segment::in_place))?;
    Ok(segments)
}

fn instance_norm(
    cpu: &Cpu,
    x: &Tensor,
    sequences: &[Range<usize>],
    styles: &Tensor,
    snake: Option<&Snake<Cpu>>,
) -> Result<Vec<f32>> {
    let (segments, mut out) = (staged(cpu, sequences)?, Framed::of_nan(cpu, x.dim(0)?, x.dim(1)?)?);
    let (x, mut affine) = (Framed::new(cpu, x)?, Framed::new(cpu, styles)?);
    cpu.fold_instance_norm(x.input(), &segments, EPSILON, affine.output());
    cpu.modulate(x.input(), &segments, affine.input(), snake, out.output());
    out.read(cpu)
}

#[test]
fn each_sequence_is_normalised_by_its_own_statistics_and_given_its_own_style() -> Result {
    let (mut random, mut failures, sequences) =
        (Random::new(), Failures::default(), [0..3, 3..700, 700..733]);
    for width in [1, 17, 300] {
        // Far off centre, where a variance from plain sums in f32 would be lost.
        let x = (random.matrix(733, width, 1.0) + 64.0)?;
        let (styles, [frequency, gain]) =
            (random.matrix(3, 2 * width, 1.0), [(); 2].map(|()| random.matrix(1, width, 1.0)));
        let mut parts = Vec::new();
        for (index, rows) in sequences.iter().enumerate() {
            let (x, style) = (x.narrow(0, rows.start, rows.len())?, styles.narrow(0, index, 1)?.chunk(2, 1)?);
            let centred = x.broadcast_sub(&x.mean_keepdim(0)?)?;
            let deviation = (centred.sqr()?.mean_keepdim(0)? + f64::from(EPSILON))?.sqrt()?;
            parts
                .push(centred.broadcast_div(&deviation)?.broadcast_mul(&style[0])?.broadcast_add(&style[1])?);
        }
        let plain = Tensor::cat(&parts, 0)?;
        let waved = (plain.broadcast_mul(&frequency)?.sin()?.sqr()?.broadcast_mul(&gain)? + &plain)?;
        let snake = Snake { frequency: values(&frequency), gain: values(&gain) };
        for device in Device::all() {
            for (snake, expected) in [(None, &plain), (Some(&snake), &waved)] {
                let actual = instance_norm(&device, &x, &sequences, &styles, snake)?;
                failures.compare(format!("{device}, {width} wide"), &actual, expected, 1e-3);
            }
        }
    }
    Ok(())
}

fn lstm(
    device: &Device,
    x: &Tensor,
    recurrent: &[Tensor; 2],
    sequences: &[Range<usize>],
) -> Result<Vec<f32>> {
    let weights = recurrent.each_ref().map(|it| device.load_linear(it, None, Storage::Exact).unwrap().weight);
    let mut out = Framed::of_nan(device, x.dim(0)?, x.dim(1)? / 4)?;
    device.lstm(Framed::new(device, x)?.input(), &weights, &staged(device, sequences)?, out.output());
    out.read(device)
}

/// The hidden state at each row of `x`.
fn one_direction(x: &Tensor, recurrent: &Tensor) -> Result<Tensor> {
    let sigmoid = |x: &Tensor| (x.neg()?.exp()? + 1.0)?.recip();
    let zeros = recurrent.narrow(0, 0, 1)?.zeros_like()?;
    let (mut cell, mut states) = (zeros.clone(), vec![zeros]);
    for row in 0..x.dim(0)? {
        let gates = (x.narrow(0, row, 1)? + states[row].matmul(&recurrent.t()?)?)?.chunk(4, 1)?;
        cell = ((sigmoid(&gates[2])? * cell)? + (sigmoid(&gates[0])? * gates[3].tanh()?)?)?;
        states.push((sigmoid(&gates[1])? * cell.tanh()?)?);
    }
    Ok(Tensor::cat(&states[1..], 0)?)
}

#[test]
fn an_lstm_runs_both_ways_over_each_sequence_alone() -> Result {
    let (mut random, mut failures) = (Random::new(), Failures::default());
    let sequences = [0..2, 2..9, 9..10, 10..13, 13..16, 16..17, 17..22, 22..24, 24..28];
    for hidden in [1, 17, 32] {
        let (x, recurrent) =
            (random.matrix(28, 8 * hidden, 2.0), [(); 2].map(|()| random.weight(4 * hidden, hidden)));
        let mut parts = Vec::new();
        for rows in &sequences {
            let halves = x.narrow(0, rows.start, rows.len())?.chunk(2, 1)?;
            let backward = one_direction(&halves[1].contiguous()?.flip(&[0])?, &recurrent[1])?.flip(&[0])?;
            parts.push(Tensor::cat(&[one_direction(&halves[0], &recurrent[0])?, backward], 1)?);
        }
        for device in Device::all() {
            let actual = lstm(&device, &x, &recurrent, &sequences)?;
            failures.compare(format!("{device}, {hidden} units"), &actual, &Tensor::cat(&parts, 0)?, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn a_sequence_has_the_same_bits_in_any_company_and_on_any_threads() -> Result {
    let mut random = Random::new();
    let (x, styles) = (random.matrix(400, 40, 1.0), random.matrix(3, 80, 1.0));
    let recurrent = [(); 2].map(|()| random.weight(20, 5));
    let (own, whole, company) = (x.narrow(0, 7, 303)?, 0..303, [0..7, 7..310, 310..400]);
    for device in Device::all() {
        let whole = std::slice::from_ref(&whole);
        let normed = instance_norm(&device, &own, whole, &styles.narrow(0, 1, 1)?, None)?;
        let states = lstm(&device, &own, &recurrent, whole)?;
        let device = Device::new(Options { threads: 3, ..device.options });
        assert!(
            bits(&instance_norm(&device, &x, &company, &styles, None)?[7 * 40..310 * 40]) == bits(&normed)
        );
        assert!(bits(&lstm(&device, &x, &recurrent, &company)?[7 * 10..310 * 10]) == bits(&states));
    }
    Ok(())
}
