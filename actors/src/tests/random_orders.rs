//! Seeded crowds of callers who do anything in any order, on a server with too little of everything.

use std::rc::Rc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::caller::Caller;
use super::harness::*;
use crate::ingest::{Eagerness, InputSettings, TurnRules};
use crate::session::{Command, Outcome, ReplyRequest, Settings};
use crate::talker::{CodecLimits, VoiceSettings};
use crate::thinker::ThinkerLimits;

/// One context's worth of pages, for all.
const SCARCE: ThinkerLimits = ThinkerLimits { max_batch: 2, context: 128, pages: 32, ..LIMITS };

async fn act(caller: &mut Caller, rng: &mut StdRng, questions: &[&str]) {
    let item = caller.replies().choose(rng).map_or_else(String::new, |reply| reply.item.clone());
    let command = match rng.random_range(0..13) {
        0 => return caller.listen(ms(rng.random_range(0..1500))).await,
        // It stops reading.
        1 => return tokio::time::sleep(ms(rng.random_range(0..1500))).await,
        2 => return caller.add(super::caller::typed(questions.choose(rng).unwrap())).await,
        3 | 4 => {
            Command::Append(speech(["cough", "mhmm", "what time is it", "stop it"].choose(rng).unwrap()))
        }
        5 => Command::Append(silence(rng.random_range(0..900))),
        6 | 7 => {
            Command::Reply(Box::new(ReplyRequest { out_of_band: rng.random_bool(0.3), ..caller.request() }))
        }
        8 => Command::Cancel(
            caller.replies().choose(rng).map(|reply| reply.id.clone()).filter(|_| rng.random()),
        ),
        9 if rng.random_bool(0.7) => Command::Commit,
        9 => Command::Clear,
        10 => Command::TruncateItem { id: item, played: ms(rng.random_range(0..3000)) },
        11 => Command::DeleteItem(item),
        _ => {
            let rules = TurnRules {
                eagerness: rng.random::<bool>().then_some(Eagerness::High),
                ..TurnRules::default()
            };
            let (turns, interim_transcripts) = (rng.random_bool(0.7).then_some(rules), rng.random());
            let input = InputSettings {
                turns,
                interim_transcripts,
                streaming_prefill: true,
                ..InputSettings::default()
            };
            Command::Configure(Box::new(Settings { input, interruptible: rng.random(), ..settings() }))
        }
    };
    caller.try_send(command).await.ok();
}

/// Half vanish. The rest wait for their replies, and `Caller::replies` checks that each ends once.
async fn call(server: Rc<Server>, seed: u64, has_faults: bool) -> usize {
    let (mut rng, mut caller) = (StdRng::seed_from_u64(seed), server.call(settings()));
    let questions =
        if has_faults { &["hello", "crash", "nan", "unspeakable"][..] } else { &["hello", "say 20"] };
    for _ in 0..rng.random_range(1..40) {
        act(&mut caller, &mut rng, questions).await;
    }
    if rng.random() {
        return 0;
    }
    caller.send(Command::Drain).await;
    let ending = tokio::time::timeout(Duration::from_secs(600), async {
        while let Some((event, _)) = caller.call.next_event().await {
            caller.events.push((tokio::time::Instant::now(), event));
        }
    });
    ending.await.unwrap_or_else(|_| panic!("seed {seed} never ends: {:?}", caller.outline()));
    let outcomes = caller.outcomes();
    let is_broken = |outcome: &Outcome| matches!(outcome, Outcome::Failed(crate::Failure::Internal(_)));
    assert!(has_faults || !outcomes.iter().any(is_broken), "seed {seed}: {outcomes:?}");
    outcomes.len()
}

#[test]
fn each_reply_ends_once_and_every_slot_and_page_comes_back() {
    let mut replies = 0;
    for seed in 0..60 {
        simulate(async {
            let codec = CodecLimits { slots: 2, ..CODEC };
            let server = Rc::new(if seed % 2 == 0 {
                Server::start(SCARCE)
            } else {
                Server::omni(SCARCE, codec, |_| {})
            });
            let hello = || {
                server.speak("hello there", VoiceSettings { repeatable: true, ..VoiceSettings::default() })
            };
            let alone = hello().await.unwrap();
            let calls = (0..5).map(|caller| call(Rc::clone(&server), seed * 5 + caller, seed % 3 == 0));
            replies += together(calls).await.iter().sum::<usize>();

            tokio::time::sleep(ms(100)).await;
            assert_eq!(
                (server.metric("stage_turns"), server.metric("kv_pages active")),
                (0.0, 0.0),
                "seed {seed}"
            );
            // Only the pages of the instructions may stay, and the next caller gets nothing of anybody's.
            assert!(server.metric("kv_pages idle") <= 3.0, "seed {seed}");
            assert_eq!(server.call(text_settings()).converse("hello").await, answer("hello"), "seed {seed}");
            assert!(hello().await.unwrap() == alone, "seed {seed}");
        });
    }
    assert!(replies > 300, "{replies}");
}
