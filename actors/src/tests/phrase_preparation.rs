//! Phrases are prepared side by side up to the budget, and each stream's stay in order.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::harness::*;
use crate::talker::{PhraseLimits, PhraseProcessor, Phraser, PreparedPhrase, Voice, VoiceId, VoiceSettings};
use crate::{Budget, Failure, TalkerProcessor};

/// Real time, since preparation runs on threads of its own.
const OVERLAP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Overlap {
    running: usize,
    peak: usize,
}

/// Holds the first phrases until `expected` of them overlap. Those that say "slow" then take longer than the rest.
struct Rendezvous {
    inner: Arc<dyn PhraseProcessor>,
    expected: usize,
    overlap: Arc<Mutex<Overlap>>,
    changed: Condvar,
}

impl PhraseProcessor for Rendezvous {
    fn voices(&self) -> &[Voice] {
        self.inner.voices()
    }

    fn limits(&self, voice: VoiceId) -> PhraseLimits {
        self.inner.limits(voice)
    }

    fn phraser(&self, voice: &VoiceSettings) -> Box<dyn Phraser> {
        self.inner.phraser(voice)
    }

    fn prepare(&self, spoken: &str, voice: &VoiceSettings, seed: u64) -> Result<PreparedPhrase, Failure> {
        let mut overlap = self.overlap.lock().unwrap();
        overlap.running += 1;
        overlap.peak = overlap.peak.max(overlap.running);
        self.changed.notify_all();
        drop(
            self.changed.wait_timeout_while(overlap, OVERLAP_TIMEOUT, |overlap| overlap.peak < self.expected),
        );
        std::thread::sleep(ms(if spoken.contains("slow") { 20 } else { 1 }));
        self.overlap.lock().unwrap().running -= 1;
        self.inner.prepare(spoken, voice, seed)
    }
}

#[test]
fn streams_prepare_side_by_side_within_the_budget_and_sound_as_they_do_alone() {
    // The budget, the streams, and the most phrases that are in preparation at once.
    for (phrases_in_preparation, streams, expected) in [(1, 3, 1), (3, 5, 3), (8, 2, 2), (8, 1, 1)] {
        simulate(async {
            let voice = VoiceSettings { seed: Some(7), ..VoiceSettings::default() };
            let texts: Vec<_> =
                (0..streams).map(|index| format!("slow {index}. one. slow again. two. three.")).collect();
            let (server, mut alone) = (Server::start(LIMITS), Vec::new());
            for text in &texts {
                alone.push(server.speak(text, voice.clone()).await.unwrap());
            }

            let (budget, overlap) = (Budget { phrases_in_preparation, ..two_cores() }, Arc::default());
            let server = Server::assemble(LIMITS, None, budget, |processors| {
                let Some(TalkerProcessor::Phrase(inner)) = processors.talker.take() else { unreachable!() };
                let rendezvous =
                    Rendezvous { inner, expected, overlap: Arc::clone(&overlap), changed: Condvar::new() };
                processors.talker = Some(TalkerProcessor::Phrase(Arc::new(rendezvous)));
            });
            let shared = together(texts.iter().map(|text| server.speak(text, voice.clone()))).await;
            assert!(shared.into_iter().map(Result::unwrap).eq(alone), "{streams} streams");
            assert_eq!(overlap.lock().unwrap().peak, expected, "{streams} streams");
        });
    }
}
