//! What goes wrong stays with the turns it happened to.

use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use super::harness::*;
use super::simulated::{self, Kind};
use crate::asr::Attempt;
use crate::session::Outcome;
use crate::talker::{ClonedVoice, Speaker, VoiceId, VoiceSettings};
use crate::thinker::{SampledToken, ScheduledSequence, ThinkerLimits, ThinkerModel};
use crate::{Device, Failure, Models, OutputSink, Priority, Stages, TurnId};

#[test]
fn a_clip_is_retried_only_once() {
    simulate(async {
        let server = Server::start(LIMITS);
        assert_eq!(server.transcribe("what mumble it").await, Ok("what mumble it".into()));
        assert_eq!(server.log.attempts.take(), [Attempt::First, Attempt::Retry]);
        let results = together(["babble", "what time is it"].map(|words| server.transcribe(words))).await;
        assert!(matches!(&results[..], [Err(Failure::Internal(_)), Ok(text)] if text == "what time is it"));
    });
}

#[test]
fn a_recogniser_that_fails_loses_one_turn_and_the_call_goes_on() {
    simulate(async {
        let server = Server::start(LIMITS);
        for fault in ["crash", "mute"] {
            let mut caller = server.call(settings());
            caller.stream(&[speech(fault), silence(700), speech("time"), silence(560)]).await;
            caller.until_reply_ends().await;
            assert!(matches!(caller.transcripts()[..], [Err(Failure::Internal(_)), Ok("time")]), "{fault}");
            assert_eq!(caller.replies()[0].text, answer("time"));
        }
    });
}

#[test]
fn a_step_that_fails_ends_only_its_own_turns_and_the_server_goes_on() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let mut bystander = server.call(settings());
        bystander.ask("say 40").await;
        // The thinker panics or returns nothing, the detokenizer panics, the talker panics.
        for fault in ["crash", "mute", "garble", "unspeakable"] {
            let mut caller = server.call(settings());
            caller.converse(fault).await;
            caller.converse("hello").await;
            assert!(
                matches!(caller.outcomes()[..], [Outcome::Failed(Failure::Internal(_)), Outcome::Completed]),
                "{fault}"
            );
        }
        bystander.until_reply_ends().await;
        assert_eq!(bystander.replies()[0].text, answer("say 40"));
    });
}

#[test]
fn a_row_that_is_not_a_number_fails_alone_in_every_stage() {
    simulate(async {
        let (server, failure) = (Server::omni(LIMITS, CODEC, |_| {}), Failure::not_numbers());
        let replies =
            together(["nan", "hello"].map(|text| server.think(request(text), Priority::Live).finish())).await;
        assert_eq!((&replies[0], &replies[1].as_ref().unwrap().0), (&Err(failure.clone()), &answer("hello")));
        let transcripts =
            together(["it is nan", "what time is it"].map(|words| server.transcribe(words))).await;
        assert_eq!(transcripts, [Err(failure.clone()), Ok("what time is it".into())]);
        let speech =
            ["it is nan now", "it is fine now"].map(|text| server.speak(text, VoiceSettings::default()));
        assert!(matches!(&together(speech).await[..], [Err(found), Ok(_)] if *found == failure));
        for kind in [Kind::Think, Kind::Decode, Kind::Speak] {
            assert!(server.steps(kind).iter().any(|step| step.rows == 2), "{kind:?}");
        }
    });
}

#[test]
fn an_underrun_is_counted_unless_its_client_stopped_reading() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let mut caller = server.call(settings());
        caller.ask("say 40").await;
        tokio::time::sleep(Duration::from_secs(10)).await;
        caller.until_reply_ends().await;
        assert_eq!(server.metric("stalls_total"), 0.0);

        // Its second sentence comes two seconds after its first, of 600 ms.
        let sink = OutputSink::new(TurnId::next(), drop);
        let stream = server.stages.speak(VoiceSettings::default(), Priority::Live, sink).unwrap();
        for _ in 0..2 {
            stream.say("two words. ".into());
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        let underrun = server.metric("stall_seconds_total");
        assert!(server.metric("stalls_total") == 1.0 && (1.35..1.45).contains(&underrun), "{underrun}");
    });
}

#[test]
fn a_talker_that_never_ends_is_stopped_at_a_budget_for_its_text_and_counted() {
    simulate(async {
        let server = Server::start(ThinkerLimits { max_batch: 1, ..LIMITS });
        let seconds = async |text, speed| {
            let audio = server.speak(text, VoiceSettings { speed, ..VoiceSettings::default() }).await;
            audio.unwrap().len() as f64 / f64::from(crate::WIRE_RATE)
        };
        let hello = seconds("hello", 1.0).await;
        assert_eq!(server.stages.speech_overruns(), 0);
        assert_eq!(seconds("endless", 1.0).await, 6.5);
        assert_eq!(seconds("an endless noise", 2.0).await, 5.5);
        assert!((seconds("endless. hello", 1.0).await - 7.0 - hello).abs() < 1e-9);
        assert_eq!(server.stages.speech_overruns(), 3);
    });
}

#[test]
fn an_impossible_speed_is_refused() {
    simulate(async {
        let server = Server::start(LIMITS);
        for speed in [0.0, -1.0, f32::NAN] {
            let result =
                server.speak("hello. there", VoiceSettings { speed, ..VoiceSettings::default() }).await;
            assert!(matches!(result, Err(Failure::Invalid(_))), "{speed}");
        }
        assert!(server.speak("hello", VoiceSettings::default()).await.is_ok());
    });
}

#[test]
fn a_missing_stage_fails_only_what_needs_it() {
    simulate(async {
        let lacks_stage = |outcome: &Outcome| matches!(outcome, Outcome::Failed(Failure::NoStage(_)));
        let question = [speech("time"), silence(1000)];

        let server = Server::start_with(LIMITS, |processors| processors.asr = None);
        let mut caller = server.call(settings());
        caller.stream(&question).await;
        assert!(matches!(caller.transcripts()[..], [Err(Failure::NoStage(_))]));
        assert_eq!(caller.converse("hello").await, answer("hello"));

        let mut caller = Server::start_with(LIMITS, |processors| processors.thinker = None).call(settings());
        caller.stream(&question).await;
        assert_eq!(caller.transcripts(), [Ok("time")]);
        assert!(matches!(&caller.outcomes()[..], [only] if lacks_stage(only)));

        let mut caller = Server::start_with(LIMITS, |processors| processors.talker = None).call(settings());
        caller.stream(&question).await;
        caller.reply.voice = None;
        caller.converse("hello").await;
        assert!(matches!(&caller.outcomes()[..], [first, Outcome::Completed] if lacks_stage(first)));
    });
}

/// Reports the thread of each step. Its channel closes when the models are freed.
struct Witness(mpsc::Sender<Option<String>>);

impl ThinkerModel for Witness {
    fn step(&mut self, batch: &[ScheduledSequence]) -> Result<Vec<Option<SampledToken>>, Failure> {
        self.0.send(std::thread::current().name().map(String::from)).unwrap();
        Ok(vec![Some(SampledToken { id: 0, log_probability: 0.0 }); batch.len()])
    }
}

#[test]
fn the_device_thread_runs_steps_and_ends_when_its_stages_are_dropped() {
    actix::System::new().block_on(async {
        let (sender, threads) = mpsc::channel();
        let load = || {
            Ok::<_, std::io::Error>((
                Models { thinker: Some(Box::new(Witness(sender))), ..Models::default() },
                (),
            ))
        };
        let (device, ()) = Device::start(None, load).await.unwrap();
        let log = Rc::default();
        let server = Server {
            stages: Stages::start(
                device.into(),
                simulated::stages(LIMITS, &Default::default(), &log).1,
                &two_cores(),
            ),
            log,
        };
        let request = crate::thinker::Think { max_tokens: Some(3), ..request("hello") };
        assert_eq!(server.think(request, Priority::Live).finish().await.unwrap().1.reply_tokens, 3);
        assert_eq!(threads.try_iter().collect::<Vec<_>>(), vec![Some("device".to_owned()); 3]);

        drop(server);
        let end = tokio::task::spawn_blocking(move || threads.recv_timeout(Duration::from_secs(10)));
        assert_eq!(end.await.unwrap(), Err(mpsc::RecvTimeoutError::Disconnected));
    });
}

#[test]
fn a_load_that_fails_or_panics_is_an_error() {
    actix::System::new().block_on(async {
        let refused = Device::start::<(), _>(None, || Err(std::io::Error::other("no weights"))).await;
        assert_eq!(refused.err().unwrap().to_string(), "no weights");
        assert!(
            Device::start::<(), std::io::Error>(None, || panic!("the loader was told to crash"))
                .await
                .is_err()
        );
    });
}

#[test]
fn a_talker_refuses_a_kind_of_speaker_that_it_does_not_have() {
    simulate(async {
        let server = Server::start(LIMITS);
        let blend = Speaker::Blend([(VoiceId(0), 0.5), (VoiceId(0), 0.5)].into());
        let cloned = Speaker::Cloned(ClonedVoice { embedding: vec![0.0], context: None }.into());
        for (voice, reason) in [(blend, "cannot blend"), (cloned, "cannot clone")] {
            let voice = VoiceSettings { voice, ..VoiceSettings::default() };
            assert!(server.stages.check_voice(&voice).unwrap_err().to_string().contains(reason));
            assert!(server.speak("hello", voice).await.unwrap_err().to_string().contains(reason));
        }
    });
}
