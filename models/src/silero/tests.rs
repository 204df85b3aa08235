//! The network against onnxruntime, and the detector against the sounds of a call.

use std::f64::consts::TAU;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// The synthetic voice of `tests/reference/silero.py`: two phrases and a pause, peaking near 0.36 at gain 1.
fn voice(gain: f64) -> Vec<f32> {
    let mut phase = 0.0;
    let sample = |n: usize| {
        let wave = |hz: f64| (TAU * hz * n as f64 / 16_000.0).sin();
        let pitch_hz = 130.0 + 30.0 * wave(1.3);
        phase += TAU * pitch_hz / 16_000.0;
        let formants_hz = [500.0 + 220.0 * wave(3.1), 1_500.0 + 500.0 * wave(2.3), 2_500.0];
        let resonance =
            |hz: f64| formants_hz.iter().map(|f| 1.0 / (1.0 + ((hz - f) / 90.0).powi(2))).sum::<f64>();
        let buzz: f64 = (1..25).map(f64::from).map(|k| (k * phase).sin() / k * resonance(k * pitch_hz)).sum();
        (gain * 0.5 * buzz * wave(1.0 / 1.4).max(0.0) * (0.6 + 0.4 * wave(4.0))) as f32
    };
    (0..64 * FRAME).map(sample).collect()
}

fn speech_frames(detector: &mut Detector, samples: &[f32]) -> usize {
    samples.as_chunks().0.iter().filter(|frame| detector.speech_probability(frame) > 0.5).count()
}

#[test]
fn the_network_matches_onnxruntime() {
    #[derive(serde::Deserialize)]
    struct Reference {
        gain: f64,
        probabilities: Vec<f32>,
    }
    let Reference { gain, probabilities } =
        serde_json::from_str(include_str!("../../../tests/reference/silero.json")).unwrap();
    let Detector { mut spectrum, mut network, .. } = Silero::load().unwrap().detector();
    let ours: Vec<f32> =
        voice(gain).as_chunks().0.iter().map(|frame| network.step(&spectrum.step(frame))).collect();
    assert_eq!(ours.len(), probabilities.len());
    for (frame, (ours, theirs)) in ours.iter().zip(probabilities).enumerate() {
        assert!((ours - theirs).abs() < 1e-4, "frame {frame}: {ours} against {theirs}");
    }
}

#[test]
fn a_quiet_voice_is_detected_whatever_came_before() {
    let silero = Silero::load().unwrap();
    let silence = |frames: usize| vec![0.0; frames * FRAME];
    let cases = [
        ("nothing", Vec::new()),
        ("a minute of silence", silence(1_875)),
        ("a loud voice", [voice(1.0).repeat(4), silence(32)].concat()),
        (
            "floats that are not audio",
            [[f32::NAN, f32::INFINITY, -1e30, 0.0].repeat(256), silence(64)].concat(),
        ),
    ];
    // Peaks at -45 dBFS, and sounds for about 40 of its frames.
    let quiet = voice(0.015);
    for (name, before) in cases {
        let mut detector = silero.detector();
        speech_frames(&mut detector, &before);
        let heard = speech_frames(&mut detector, &quiet);
        assert!(heard >= 28, "after {name}: {heard} frames");
    }
}

#[test]
fn steady_noise_is_not_speech() {
    let silero = Silero::load().unwrap();
    let mut rng = StdRng::seed_from_u64(5);
    let len = 5 * 16_000;
    let hum = |hz: f64, harmonics: u32| -> Vec<f32> {
        let partial = |n: u32, k: f64| (TAU * hz * k * f64::from(n) / 16_000.0 + k).sin() / k;
        (0..len).map(|n| (1..=harmonics).map(|k| partial(n, k.into())).sum::<f64>() as f32).collect()
    };
    let hiss = (0..len).map(|_| rng.random_range(-1.0..1.0)).collect();
    // Each case gives the frames that may pass for a voice while the sound is new.
    let cases = [("hiss", hiss, 0), ("hum", hum(50.0, 1), 0), ("buzz", hum(60.0, 7), 5)];
    for (name, noise, onset_frames) in cases {
        for level in [0.0, 3e-4, 3e-3, 0.03, 0.3] {
            let noise: Vec<f32> = noise.iter().map(|sample| sample * level).collect();
            let (onset, steady) = noise.split_at(onset_frames * FRAME);
            let mut detector = silero.detector();
            speech_frames(&mut detector, onset);
            assert_eq!(speech_frames(&mut detector, steady), 0, "{name} at {level}");
        }
    }
}

#[test]
fn the_gate_skips_most_steady_noise_and_still_finds_a_voice_in_time() {
    let (silero, mut rng) = (Silero::load().unwrap(), StdRng::seed_from_u64(6));
    let lead = 200;
    // How much of each sample of the noise lasts into the next, and its level beside a voice that peaks at 0.036.
    for (colour, level) in [(0.0, 0.0), (0.0, 1e-4), (0.0, 3e-3), (0.0, 0.01), (0.9, 1e-3), (0.99, 1e-3)] {
        let mut noise = 0.0;
        let mut noisy = |sample: &f32| {
            noise = colour * noise + level * rng.random_range(-1.0..1.0_f32);
            sample + noise
        };
        let samples: Vec<f32> =
            [vec![0.0; lead * FRAME], voice(0.1)].concat().iter().map(&mut noisy).collect();
        let (mut plain, mut gated, mut skipped) = (silero.detector(), silero.gated_detector(), 0);
        let scores = |frame| {
            let both = [plain.speech_probability(frame), gated.speech_probability(frame)];
            skipped += usize::from(gated.skipped.is_some());
            both
        };
        let scores: Vec<_> = samples.as_chunks().0.iter().map(scores).collect();
        let [expected, found] = [0, 1].map(|which| scores.iter().position(|both| both[which] > 0.5).unwrap());
        assert!(found >= lead && found <= expected + 1, "{colour}, {level}: {found} for {expected}");
        assert!(skipped > lead * 2 / 3, "{colour}, {level}: {skipped} frames skipped");
    }
}

#[test]
fn the_gate_skips_the_noise_of_a_telephone_line() {
    let (mut gated, mut rng) = (Silero::load().unwrap().gated_detector(), StdRng::seed_from_u64(7));
    let hiss: Vec<f32> = (0..160_000).map(|_| rng.random_range(-3e-3..3e-3)).collect();
    let hiss = antiphon_pcm::Resampler::new(8000, 16_000).unwrap().push(&hiss);
    let is_scored = |frame: &&[f32; FRAME]| {
        gated.speech_probability(frame);
        gated.skipped.is_none()
    };
    let scored = hiss.as_chunks().0.iter().filter(is_scored).count();
    assert!(scored * 8 < hiss.len() / FRAME, "{scored} frames were scored");
}

#[test]
fn detectors_on_different_threads_share_no_state() {
    let (silero, voice) = (Silero::load().unwrap(), voice(0.1));
    let listen = |mut detector: Detector| -> Vec<f32> {
        voice.as_chunks().0.iter().map(|frame| detector.speech_probability(frame)).collect()
    };
    let (alone, moved) = (listen(silero.detector()), silero.detector());
    std::thread::scope(|scope| {
        for thread in [scope.spawn(|| listen(moved)), scope.spawn(|| listen(silero.clone().detector()))] {
            assert_eq!(thread.join().unwrap(), alone);
        }
    });
}
