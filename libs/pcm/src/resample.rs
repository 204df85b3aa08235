//! Sample-rate conversion of one mono stream.
//!
//! Input is filtered in fixed blocks, so the output never depends on how the input was split. The filter's
//! delay is trimmed: output lines up with input to about half a sample, and under 21 ms is held back.

use std::ops::RangeInclusive;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{
    Async, Fft, FixedAsync, FixedSync, SincInterpolationParameters, SincInterpolationType, WindowFunction,
};

const RATES_HZ: RangeInclusive<u32> = 4_000..=384_000;
/// The longest filter is 1/75 s. A longer one would cut more sharply and hold back more.
const FILTERS_PER_SECOND: usize = 75;
/// The narrowest window whose stop band is under -70 dB, which leaves the widest pass band.
const WINDOW: WindowFunction = WindowFunction::Blackman;

/// A sample rate that cannot be converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sample rate must be from {} to {} Hz, not {rate_hz}", RATES_HZ.start(), RATES_HZ.end())]
pub struct RateError {
    pub rate_hz: u32,
}

/// Converts mono audio between two rates as it arrives.
pub struct Resampler {
    from_hz: u64,
    to_hz: u64,
    /// Absent when the rates are equal.
    filter: Option<Filter>,
    samples_in: u64,
    samples_out: u64,
}

impl Resampler {
    /// Both rates must be from 4 to 384 kHz. Equal rates pass samples through untouched.
    pub fn new(from_hz: u32, to_hz: u32) -> Result<Self, RateError> {
        if let Some(rate_hz) = [from_hz, to_hz].into_iter().find(|rate| !RATES_HZ.contains(rate)) {
            return Err(RateError { rate_hz });
        }
        let filter = (from_hz != to_hz).then(|| Filter::new(from_hz as usize, to_hz as usize));
        Ok(Self { from_hz: from_hz.into(), to_hz: to_hz.into(), filter, samples_in: 0, samples_out: 0 })
    }

    /// Returns the output that `samples` complete, which may be none.
    pub fn push(&mut self, samples: &[f32]) -> Vec<f32> {
        let Some(filter) = &mut self.filter else { return samples.to_vec() };
        let mut output = Vec::new();
        filter.feed(samples, &mut output);
        self.samples_in += samples.len() as u64;
        self.samples_out += output.len() as u64;
        output
    }

    /// Returns what was held back, making `round(n * to_hz / from_hz)` samples in all for `n` pushed.
    /// The next `push` starts a new stream.
    pub fn finish(&mut self) -> Vec<f32> {
        let Some(filter) = &mut self.filter else { return Vec::new() };
        let total = (self.samples_in * self.to_hz + self.from_hz / 2) / self.from_hz;
        let owed = total.saturating_sub(self.samples_out) as usize;
        let silence = vec![0.0; filter.block_len];
        let mut output = Vec::new();
        while output.len() < owed {
            filter.feed(&silence, &mut output);
        }
        output.truncate(owed);
        filter.reset();
        (self.samples_in, self.samples_out) = (0, 0);
        output
    }
}

/// A rubato resampler that takes input of any length and drops its own delay.
struct Filter {
    engine: Box<dyn rubato::Resampler<f32>>,
    block_len: usize,
    /// Input short of a whole block.
    pending: Vec<f32>,
    /// Output samples that come before the first input sample.
    delay: usize,
    delay_left: usize,
}

impl Filter {
    fn new(from_hz: usize, to_hz: usize) -> Self {
        // An FFT is several times faster, but its block must hold a whole number of samples at both rates.
        // Such a period comes `gcd` times a second, so for 44,101 Hz the block would be a second long.
        let periods_per_second = gcd(from_hz, to_hz);
        let (engine, delay) = match periods_per_second / FILTERS_PER_SECOND {
            0 => sinc_engine(from_hz, to_hz),
            1 => fft_engine(from_hz, to_hz, from_hz / periods_per_second),
            periods => fft_engine(from_hz, to_hz, from_hz / periods_per_second * fast_count(periods)),
        };
        let block_len = engine.input_frames_next();
        Self { engine, block_len, pending: Vec::with_capacity(block_len), delay, delay_left: delay }
    }

    fn feed(&mut self, mut samples: &[f32], output: &mut Vec<f32>) {
        while let Some((head, rest)) = samples.split_at_checked(self.block_len - self.pending.len()) {
            self.pending.extend_from_slice(head);
            self.filter_block(output);
            samples = rest;
        }
        self.pending.extend_from_slice(samples);
    }

    fn filter_block(&mut self, output: &mut Vec<f32>) {
        let (start, made) = (output.len(), self.engine.output_frames_next());
        output.resize(start + made, 0.0);
        let source = InterleavedSlice::new(&self.pending, 1, self.block_len).expect("a block is pending");
        let mut sink = InterleavedSlice::new_mut(&mut output[start..], 1, made).expect("room was made");
        self.engine.process_into_buffer(&source, &mut sink, None).expect("the engine chose both lengths");
        self.pending.clear();

        let early = self.delay_left.min(made);
        output.drain(start..start + early);
        self.delay_left -= early;
    }

    fn reset(&mut self) {
        self.engine.reset();
        self.pending.clear();
        self.delay_left = self.delay;
    }
}

/// Returns the engine and its delay in output samples.
fn fft_engine(from_hz: usize, to_hz: usize, block_len: usize) -> (Box<dyn rubato::Resampler<f32>>, usize) {
    let engine = Fft::new_custom(from_hz, to_hz, block_len, 1, 1, WINDOW, FixedSync::Both)
        .expect("the rates were checked");
    (Box::new(engine), (block_len / 2 * to_hz + from_hz / 2) / from_hz)
}

/// Returns the engine and its delay in output samples.
fn sinc_engine(from_hz: usize, to_hz: usize) -> (Box<dyn rubato::Resampler<f32>>, usize) {
    const PHASES: usize = 16;
    let ratio = to_hz as f64 / from_hz as f64;
    let taps = (from_hz / FILTERS_PER_SECOND).next_multiple_of(8);
    // rubato's own choice of cutoff assumes that the taps are spaced at the lower rate.
    let cutoff = rubato::calculate_cutoff(taps * to_hz.min(from_hz) / from_hz, WINDOW);
    let parameters = SincInterpolationParameters {
        sinc_len: taps,
        f_cutoff: Some(cutoff),
        oversampling_factor: PHASES,
        interpolation: SincInterpolationType::Cubic,
        window: WINDOW,
    };
    let engine = Async::new_sinc(ratio, 1.0, &parameters, taps / 2, 1, FixedAsync::Input)
        .expect("the rates were checked");
    // `output_delay` leaves out that the engine starts one output sample and one phase ahead.
    let delay = ((taps / 2) as f64 - 1.0 / PHASES as f64) * ratio - 1.0;
    (Box::new(engine), delay.round() as usize)
}

/// The largest count of periods up to `most` that is even, so that the delay of half a block is a whole number of
/// samples, and has no prime factor above 5, since an FFT is then several times faster.
fn fast_count(most: usize) -> usize {
    let is_smooth = |count: usize| 30_u128.pow(count.ilog2()).is_multiple_of(count as u128);
    (2..=most).rfind(|&count| count.is_multiple_of(2) && is_smooth(count)).unwrap_or(2)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const RATE_PAIRS: [(u32, u32); 14] = [
        (24_000, 16_000),
        (8_000, 16_000),
        (24_000, 8_000),
        (22_050, 24_000),
        (22_050, 16_000),
        (22_050, 8_000),
        (44_100, 16_000),
        (16_000, 44_100),
        (11_025, 16_000),
        (44_101, 16_000),
        (384_000, 4_000),
        (383_999, 4_000),
        (4_000, 384_000),
        (4_001, 384_000),
    ];

    fn convert(from_hz: u32, to_hz: u32, input: &[f32]) -> Vec<f32> {
        let mut resampler = Resampler::new(from_hz, to_hz).unwrap();
        [resampler.push(input), resampler.finish()].concat()
    }

    /// Converts a unit sine and returns a tenth of a second from the steady middle, starting at 0.05 s.
    fn convert_tone(from_hz: u32, to_hz: u32, tone_hz: f64) -> Vec<f64> {
        let step = TAU * tone_hz / f64::from(from_hz);
        let tone: Vec<f32> = (0..from_hz / 5).map(|n| (step * f64::from(n)).sin() as f32).collect();
        let output = convert(from_hz, to_hz, &tone);
        output[to_hz as usize / 20..][..to_hz as usize / 10].iter().map(|&x| f64::from(x)).collect()
    }

    fn level_db(samples: &[f64]) -> f64 {
        10.0 * (2.0 * samples.iter().map(|x| x * x).sum::<f64>() / samples.len() as f64).log10()
    }

    #[test]
    fn any_split_gives_the_same_bits_and_the_exact_length() {
        let mut rng = StdRng::seed_from_u64(1);
        let odd: Vec<_> =
            (0..8).map(|_| (rng.random_range(RATES_HZ), rng.random_range(RATES_HZ) / 8 + 4_000)).collect();
        for (from_hz, to_hz) in RATE_PAIRS.into_iter().chain(odd) {
            // One resampler serves every stream, so anything that `finish` left behind would show.
            let mut reused = Resampler::new(from_hz, to_hz).unwrap();
            for len in [rng.random_range(from_hz / 20..from_hz / 10), 0, 1, 7, from_hz / 25] {
                let input: Vec<f32> = (0..len).map(|_| rng.random_range(-1.0..1.0)).collect();
                let (mut rest, mut output) = (&input[..], Vec::new());
                while !rest.is_empty() {
                    let (piece, later) = rest.split_at(rng.random_range(0..700).min(rest.len()));
                    output.extend(reused.push(piece));
                    rest = later;
                }
                output.extend(reused.finish());
                let case = format!("{len} samples, {from_hz} -> {to_hz}");
                assert!(output == convert(from_hz, to_hz, &input), "{case}");
                let expected = (f64::from(len) * f64::from(to_hz) / f64::from(from_hz)).round();
                assert_eq!(output.len(), expected as usize, "{case}");
            }
        }
    }

    #[test]
    fn a_pulse_comes_out_when_it_went_in() {
        for (from_hz, to_hz) in RATE_PAIRS {
            let pulse = |n: u32| (-((f64::from(n) / f64::from(from_hz) - 0.05) / 0.002).powi(2)).exp() as f32;
            let output = convert(from_hz, to_hz, &(0..from_hz / 10).map(pulse).collect::<Vec<_>>());
            let moment: f64 = output.iter().enumerate().map(|(n, &x)| n as f64 * f64::from(x)).sum();
            let centre = moment / output.iter().map(|&x| f64::from(x)).sum::<f64>();
            let late = centre - 0.05 * f64::from(to_hz);
            assert!(late.abs() < 0.55, "{from_hz} -> {to_hz}: {late} samples late");
        }
    }

    #[test]
    fn little_is_held_back() {
        for (from_hz, to_hz) in RATE_PAIRS {
            let mut resampler = Resampler::new(from_hz, to_hz).unwrap();
            let mut made = 0;
            for pushed in 1..from_hz / 10 {
                made += resampler.push(&[0.0]).len();
                let held_s = f64::from(pushed) / f64::from(from_hz) - made as f64 / f64::from(to_hz);
                assert!(held_s < 0.021, "{from_hz} -> {to_hz}: {held_s} s");
            }
        }
    }

    #[test]
    fn the_pass_band_keeps_its_level_and_gains_no_images() {
        for (from_hz, to_hz) in RATE_PAIRS {
            for share_of_band in [0.1, 0.75] {
                let tone_hz = share_of_band * f64::from(from_hz.min(to_hz)) / 2.0;
                let output = convert_tone(from_hz, to_hz, tone_hz);
                // Fitting a sine and a cosine leaves whatever is not the tone, at any phase.
                let mut residue = output.clone();
                for phase in [0.0, TAU / 4.0].repeat(3) {
                    let wave = |n: usize| (TAU * tone_hz * n as f64 / f64::from(to_hz) + phase).sin();
                    let overlap: f64 = residue.iter().enumerate().map(|(n, x)| x * wave(n)).sum();
                    let weight = 2.0 * overlap / residue.len() as f64;
                    residue.iter_mut().enumerate().for_each(|(n, x)| *x -= weight * wave(n));
                }
                let (level, images) = (level_db(&output), level_db(&residue));
                assert!(level.abs() < 0.1, "{tone_hz} Hz, {from_hz} -> {to_hz}: level {level} dB");
                assert!(images < -70.0, "{tone_hz} Hz, {from_hz} -> {to_hz}: images {images} dB");
            }
        }
    }

    #[test]
    fn tones_above_the_new_band_do_not_fold_into_it() {
        for (from_hz, to_hz) in RATE_PAIRS.into_iter().filter(|(from_hz, to_hz)| from_hz > to_hz) {
            for excess in [1.003, 1.01, 1.03, 1.1, 1.3] {
                let level = level_db(&convert_tone(from_hz, to_hz, excess * f64::from(to_hz) / 2.0));
                assert!(level < -70.0, "{excess} of the band, {from_hz} -> {to_hz}: {level} dB");
            }
        }
    }

    #[test]
    fn equal_rates_pass_through_at_once() {
        let mut resampler = Resampler::new(16_000, 16_000).unwrap();
        assert_eq!(resampler.push(&[0.25, -1.0]), [0.25, -1.0]);
        assert!(resampler.finish().is_empty());
    }

    #[test]
    fn a_rate_out_of_range_is_named() {
        for (from_hz, to_hz, rate_hz) in [(0, 0, 0), (3_999, 16_000, 3_999), (16_000, 384_001, 384_001)] {
            assert_eq!(Resampler::new(from_hz, to_hz).err(), Some(RateError { rate_hz }));
        }
    }

    #[test]
    fn a_resampler_can_move_to_another_thread() {
        let mut resampler = Resampler::new(8_000, 16_000).unwrap();
        std::thread::spawn(move || resampler.finish()).join().unwrap();
    }
}
