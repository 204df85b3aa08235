//! The suppressor in a simulated room, with a recorded voice as the assistant.

use antiphon_actors::SPEECH_RATE;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::testing::question;

const SECOND: usize = SPEECH_RATE as usize;
const LENGTH: usize = 12 * SECOND;

fn placed(parts: &[(usize, &[f32], f32)]) -> Vec<f32> {
    let mut sum = vec![0.0; LENGTH];
    for &(start, samples, gain) in parts {
        sum[start..].iter_mut().zip(samples).for_each(|(sum, sample)| *sum += gain * sample);
    }
    sum
}

/// What the endpointer is left to hear.
fn suppressed(microphone: &[f32], reference: &[f32]) -> Vec<f32> {
    let mut suppressor = Suppressor::default();
    let frames = microphone.as_chunks().0.iter().copied().zip(reference.as_chunks().0);
    frames
        .flat_map(
            |(mut frame, played)| if suppressor.process(&mut frame, played) { [0.0; FRAME] } else { frame },
        )
        .collect()
}

fn energy(samples: &[f32]) -> f32 {
    samples.iter().map(|sample| sample * sample).sum()
}

#[test]
fn an_echo_is_removed_at_any_delay_and_a_voice_over_it_is_kept() {
    let (voice, mut random) = (question(), StdRng::seed_from_u64(15));
    let caller: Vec<_> = voice.iter().rev().copied().collect();
    let starts = [0, 4 * SECOND, 8 * SECOND];
    let reference = placed(&starts.map(|start| (start, &voice[..], 1.0)));
    for delay_ms in [60, 250, 600, 900] {
        let mut paths = Vec::new();
        for start in starts.map(|start| start + (delay_ms + random.random_range(0..40)) * SECOND / 1000) {
            let reflections = [(0, 0.25), (310, -0.14), (870, 0.1), (2100, -0.05), (3900, 0.02)];
            paths.extend(reflections.map(|(later, gain)| (start + later, &voice[..], gain)));
        }
        let echo = placed(&paths);
        let left = energy(&suppressed(&echo, &reference)) / energy(&echo);
        assert!(left < 0.01, "{left} of the echo is left at {delay_ms} ms");

        paths.push((starts[2] + delay_ms * SECOND / 1000, &caller, 1.0));
        let kept = energy(&suppressed(&placed(&paths), &reference)) / energy(&caller);
        assert!((0.5..1.1).contains(&kept), "{kept} of the caller is kept at {delay_ms} ms");
    }
}

#[test]
fn with_no_echo_even_a_quiet_caller_is_untouched() {
    let voice = question();
    let caller: Vec<_> = voice.iter().rev().copied().collect();
    let reference = placed(&[0, 2 * SECOND, 4 * SECOND].map(|start| (start, &voice[..], 1.0)));
    let microphone = placed(&[(2 * SECOND, &caller, 0.02)]);
    assert!(suppressed(&microphone, &reference) == microphone);

    // In noise at 15 dB below the caller.
    let (mut random, peak) =
        (StdRng::seed_from_u64(1), 0.31 * 0.02 * (energy(&caller) / caller.len() as f32).sqrt());
    let noisy: Vec<_> = microphone.iter().map(|sample| sample + random.random_range(-peak..peak)).collect();
    let kept = energy(&suppressed(&noisy, &reference)) / energy(&microphone);
    assert!(kept > 0.85, "{kept} of the caller is kept");
}

#[test]
fn a_caller_who_speaks_as_the_first_reply_begins_is_heard() {
    let voice = question();
    let caller: Vec<_> = voice.iter().rev().copied().collect();
    let reference = placed(&[0, 2 * SECOND].map(|start| (start, &voice[..], 1.0)));
    for (start, gain) in [(0, 1.0), (SECOND / 8, 0.7), (SECOND / 3, 0.5)] {
        let microphone = placed(&[(start, &caller, gain)]);
        let kept = energy(&suppressed(&microphone, &reference)) / energy(&microphone);
        assert!(kept > 0.85, "{kept} of the caller is kept from sample {start}");
    }
}

#[test]
#[ignore = "prints what a second of audio costs each model on an ingest thread"]
fn front_end_costs() {
    use antiphon_actors::ingest::{NoiseSuppressor, VoiceDetector};

    let voice = question();
    let reference: Vec<_> = voice.iter().copied().cycle().take(LENGTH).collect();
    let echo = placed(&[(SECOND / 4, &reference, 0.2)]);
    let cost = |name: &str, work: &mut dyn FnMut() -> usize| {
        let began = std::time::Instant::now();
        assert_eq!((0..10).map(|_| work()).sum::<usize>(), 10 * LENGTH);
        println!(
            "{name}: {:.2} ms a second",
            began.elapsed().as_secs_f64() * 100.0 / (LENGTH / SECOND) as f64
        );
    };
    cost("echo suppression", &mut || suppressed(&echo, &reference).len());
    let mut denoiser = crate::denoiser::Denoiser::new().unwrap();
    cost("noise reduction", &mut || denoiser.push(&echo).len() + denoiser.finish().len());
    let mut detector = crate::silero::Silero::load().unwrap().detector();
    let mut is_scored = |frame: &&[f32; FRAME]| detector.speech_probability(frame).is_finite();
    cost("voice detection", &mut || FRAME * echo.as_chunks().0.iter().filter(&mut is_scored).count());
}
