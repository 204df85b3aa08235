//! A talker that takes several steps over a phrase, and then has all its audio and the times of its words.

use super::harness::*;
use super::simulated::Kind;
use crate::talker::{TalkerEvent, VoiceSettings};
use crate::{OutputSink, Priority, WIRE_RATE};

#[test]
fn each_word_comes_with_its_own_time_and_then_comes_the_pause() {
    simulate(async {
        let (server, (sink, mut events)) = (Server::start(LIMITS), OutputSink::channel());
        let speech_stream = server.stages.speak(VoiceSettings::default(), Priority::Live, sink).unwrap();
        speech_stream.say_all("a whole long one. whole again".into(), Default::default());
        let mut seen = Vec::new();
        loop {
            seen.push(match events.recv().await.unwrap().event {
                TalkerEvent::Phrase { text, duration } | TalkerEvent::Word { text, duration } => {
                    format!("{text}={:.0}", duration.as_secs_f32() * 10.0)
                }
                TalkerEvent::Audio(samples) => format!("audio {}", samples.len() * 10 / WIRE_RATE as usize),
                TalkerEvent::Ended => break,
                TalkerEvent::Failed(failure) => panic!("{failure}"),
            });
        }
        assert_eq!(
            seen.join("|"),
            "a=3| whole=3| long=3| one. =3|=3|audio 10|audio 5|whole=3| again=3|=3|audio 9"
        );
        assert_eq!(server.steps(Kind::Render).len(), 6);
    });
}
