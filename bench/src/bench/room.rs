//! The room that a caller speaks in, which adds the reply's echo and a neighbour's talk to the microphone.

use std::collections::VecDeque;
use std::time::Duration;

use antiphon_pcm::WIRE_RATE;
use rand::Rng;
use rand::rngs::StdRng;

use super::options::Rooms;
use super::questions::{PACKET_SAMPLES, Question};

const REFLECTIONS: usize = 48;
/// The range of the time in which a room's reflections fall by 60 dB, in seconds.
const REVERBERATION: std::ops::Range<f32> = 0.2..0.6;
const SHORTEST_DELAY: Duration = Duration::from_millis(40);

pub struct Room<'a> {
    /// The delay in samples and the gain of each path from the loudspeaker to the microphone.
    paths: Vec<(usize, f32)>,
    unplayed: VecDeque<f32>,
    /// Oldest first, back to the longest path.
    played: Vec<f32>,
    neighbour: Box<dyn Iterator<Item = f32> + 'a>,
}

impl<'a> Room<'a> {
    /// Absent if the options ask for none. The neighbour says the `questions`, one after another.
    pub fn new(options: &Rooms, questions: &'a [Question], random: &mut StdRng) -> Option<Self> {
        options.echo.or(options.babble)?;
        let delay = random.random_range(SHORTEST_DELAY.min(options.echo_delay)..=options.echo_delay);
        let paths = options.echo.map_or(Vec::new(), |db| paths(amplitude(db), delay, random));
        let gain = options.babble.map_or(0.0, amplitude);
        let talk = questions.iter().cycle().skip(random.random_range(0..questions.len()));
        let longest = paths.iter().map(|&(delay, _)| delay).max().unwrap_or(0);
        Some(Self {
            paths,
            unplayed: VecDeque::new(),
            played: vec![0.0; longest + PACKET_SAMPLES],
            neighbour: Box::new(
                talk.flat_map(move |question| question.spoken.iter().map(move |sample| sample * gain)),
            ),
        })
    }

    pub fn play(&mut self, samples: &[f32]) {
        self.unplayed.extend(samples);
    }

    pub fn stop_playing(&mut self) {
        self.unplayed.clear();
    }

    /// The microphone's next packet, in which the caller says `voice`.
    pub fn capture(&mut self, voice: &[f32]) -> Vec<f32> {
        self.played.drain(..PACKET_SAMPLES);
        self.played.extend((0..PACKET_SAMPLES).map(|_| self.unplayed.pop_front().unwrap_or(0.0)));
        let mut packet: Vec<_> = self.neighbour.by_ref().take(PACKET_SAMPLES).collect();
        let echoes = self
            .paths
            .iter()
            .map(|&(delay, gain)| (&self.played[self.played.len() - PACKET_SAMPLES - delay..], gain));
        for (source, gain) in echoes.chain([(voice, 1.0)]) {
            packet.iter_mut().zip(source).for_each(|(sum, sample)| *sum += gain * sample);
        }
        packet
    }
}

fn amplitude(db: f32) -> f32 {
    10_f32.powf(db / 20.0)
}

/// A direct path, and reflections with as much power between them.
fn paths(gain: f32, delay: Duration, random: &mut StdRng) -> Vec<(usize, f32)> {
    let reverberation = random.random_range(REVERBERATION);
    let reflection = |_| {
        let (share, sign) = (random.random_range(0.01..0.6_f32), if random.random() { 1.0 } else { -1.0 });
        (share * reverberation, sign * amplitude(-60.0 * share))
    };
    let reflections: Vec<(f32, f32)> = (0..REFLECTIONS).map(reflection).collect();
    let direct = reflections.iter().map(|(_, gain)| gain * gain).sum::<f32>().sqrt();
    let in_samples = |later: f32| ((delay.as_secs_f32() + later) * WIRE_RATE as f32) as usize;
    let all = [(0.0, direct)].into_iter().chain(reflections);
    all.map(|(later, each)| (in_samples(later), each * gain / (direct * 2_f32.sqrt()))).collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn power_db(samples: &[f32]) -> f32 {
        10.0 * samples.iter().map(|sample| sample * sample).sum::<f32>().log10()
    }

    #[test]
    fn the_echo_and_the_neighbour_come_at_their_levels() {
        let questions = [Question::new("q".into(), vec![0.5; 4800]).unwrap()];
        let heard = |echo, babble| {
            let options = Rooms { echo, babble, echo_delay: Duration::from_millis(600) };
            let mut room = Room::new(&options, &questions, &mut StdRng::seed_from_u64(1)).unwrap();
            room.play(&[1.0]);
            (0..60).flat_map(|_| room.capture(&[])).collect::<Vec<_>>()
        };
        let echo = heard(Some(-10.0), None);
        assert!((power_db(&echo) + 10.0).abs() < 0.5 && echo[..960].iter().all(|&sample| sample == 0.0));
        let below = power_db(&questions[0].spoken) - power_db(&heard(None, Some(-15.0))[..4800]);
        assert!((below - 15.0).abs() < 0.01, "{below}");
    }
}
