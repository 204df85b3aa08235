//! What the codec talker gets of a reply, and what the history keeps of it.

use super::harness::*;
use super::simulated::{Kind, PHRASE_WORDS};
use super::simulated_omni::CURT_SEED;
use crate::session::{Command, Event, Outcome};
use crate::talker::{FeedItem, VoiceSettings};
use crate::thinker::{Think, ThinkerEvent, ThinkerLimits, Tool, Tools};
use crate::{Failure, OutputSink, Priority};

fn omni() -> Server {
    Server::omni(LIMITS, CODEC, |_| {})
}

#[test]
fn replies_of_no_token_of_one_and_cut_short_are_spoken_to_their_last() {
    simulate(async {
        let cases = [
            ("say 0", None, 0, Outcome::Completed),
            ("say 1", None, 1, Outcome::Completed),
            ("say 40", Some(1), 1, Outcome::OutOfTokens),
            ("say 40", Some(5), 5, Outcome::OutOfTokens),
        ];
        for (question, max_tokens, words, outcome) in cases {
            let server = omni();
            let mut caller = server.call(settings());
            caller.reply.max_tokens = max_tokens;
            let text = caller.converse(question).await;
            assert_eq!((text.split_whitespace().count(), caller.outcomes()), (words, vec![outcome]));
            match words {
                0 => assert!(server.steps(Kind::Prefill).is_empty() && caller.replies()[0].audio.is_empty()),
                _ => assert_eq!(server.last_token_feed(), text),
            }
        }
    });
}

#[test]
fn the_transcript_is_whole_even_if_the_speech_ends_early() {
    simulate(async {
        let mut caller = omni().call(settings());
        caller.reply.voice = Some(VoiceSettings { seed: Some(CURT_SEED), ..VoiceSettings::default() });
        assert_eq!(caller.converse("say 100").await, answer("say 100"));
        assert!(caller.replies()[0].duration() < ms(400));
    });
}

#[test]
fn a_tool_call_is_not_spoken_and_the_words_before_it_are() {
    simulate(async {
        let server = omni();
        let mut caller = server.call(settings());
        let tool = Tool { name: "clock".into(), description: String::new(), parameters: "{}".into() };
        caller.reply.tools = Tools { offered: [tool].into(), ..Tools::default() };
        let text = caller.converse("ask the clock").await;
        assert_eq!((text.split_whitespace().count(), caller.replies()[0].items.len()), (PHRASE_WORDS, 2));
        assert_eq!(server.last_token_feed(), text);
    });
}

#[test]
fn a_stop_string_is_not_fed_to_the_talker() {
    simulate(async {
        let (server, whole, (sink, mut events)) = (omni(), answer("what"), OutputSink::channel());
        let stop = whole.split_inclusive(' ').skip(4).take(2).collect();
        let think = Think { stop: vec![stop], spoken: true, ..request("what") };
        let (_handle, mut items) = (server.stages.think(think, Priority::Upload, sink), Vec::new());
        while let Some(delivery) = events.recv().await {
            if let ThinkerEvent::FeedItem(item) = delivery.event {
                items.push(item);
            }
        }
        assert!(matches!(
            items[..],
            [
                FeedItem::TalkerPrefill(_),
                FeedItem::Token(_),
                FeedItem::Token(_),
                FeedItem::Token(_),
                FeedItem::Token(_)
            ]
        ));
    });
}

#[test]
fn an_interruption_stops_both_stages_and_keeps_about_the_words_that_were_played() {
    simulate(async {
        let server = omni();
        let mut caller = server.call(settings());
        caller.ask("say 100").await;
        caller.until_audio().await;
        caller.listen(ms(3000)).await;
        caller.send(Command::Cancel(None)).await;
        let cancelled = tokio::time::Instant::now();
        caller.listen(ms(1000)).await;
        assert_eq!(server.reply_steps_after(cancelled + STEP), 0);

        let id = caller.replies()[0].item.clone();
        // A simulated word has a letter, two digits and a space, which are put at 570 ms.
        for (played, words) in [(None, 5), (Some(ms(1200)), 2), (Some(ms(0)), 0)] {
            if let Some(played) = played {
                caller.send(Command::TruncateItem { id: id.clone(), played }).await;
            }
            caller.send(Command::RetrieveItem(id.clone())).await;
            caller.until(|event| matches!(event, Event::ItemRetrieved(_))).await;
            let Some((_, Event::ItemRetrieved(item))) = caller.events.last() else { unreachable!() };
            assert!(answer("say 100").starts_with(item.text()));
            assert_eq!(item.text().split_whitespace().count(), words);
        }
    });
}

#[test]
fn a_talker_prefill_that_fails_ends_only_its_own_reply() {
    simulate(async {
        let server = omni();
        let (mut first, mut second) = (server.call(settings()), server.call(settings()));
        first.ask("unprefillable").await;
        assert_eq!(second.converse("what").await, answer("what"));
        first.until_reply_ends().await;
        assert!(matches!(first.outcomes()[..], [Outcome::Failed(Failure::Internal(_))]));
    });
}

#[test]
fn a_models_default_limit_completes_a_reply_unless_the_request_has_its_own_limit() {
    simulate(async {
        let server = Server::omni(ThinkerLimits { default_max_tokens: Some(3), ..LIMITS }, CODEC, |_| {});
        for (max_tokens, words, outcome) in
            [(None, 3, Outcome::Completed), (Some(5), 5, Outcome::OutOfTokens)]
        {
            let mut caller = server.call(settings());
            caller.reply.max_tokens = max_tokens;
            let text = caller.converse("say 40").await;
            assert_eq!((text.split_whitespace().count(), caller.outcomes()), (words, vec![outcome]));
        }
    });
}
