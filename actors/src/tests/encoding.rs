//! Audio and images on their way into the thinker.

use std::sync::Arc;

use super::harness::*;
use super::simulated::{Kind, reply_to};
use super::simulated_omni::{POISON, WINDOW_ROWS};
use crate::encoder::{Media, NO_ENCODER, Raw};
use crate::thinker::{Message, Overflow, Part, Role, Think, ThinkerLimits};
use crate::{Failure, Priority, SPEECH_RATE};

pub fn image(byte: u8, rows: usize) -> Arc<Media> {
    Media::new(Raw::Image { width: rows, height: 1, rgb: vec![byte; 3 * rows] })
}

fn audio(words: &str) -> Arc<Media> {
    Media::new(Raw::Audio(samples(words, SPEECH_RATE)))
}

/// With a message of the user for each.
pub fn showing(media: impl IntoIterator<Item = Arc<Media>>) -> Think {
    let mut think = request("");
    think.messages.pop();
    think
        .messages
        .extend(media.into_iter().map(|media| Message { role: Role::User, parts: vec![Part::Media(media)] }));
    think
}

fn omni() -> Server {
    Server::omni(LIMITS, CODEC, |_| {})
}

#[test]
fn media_of_one_size_are_told_apart_by_the_cache_and_the_same_are_reused() {
    simulate(async {
        let (server, mut cached) = (omni(), Vec::new());
        for byte in [1, 2, 1] {
            let (text, usage) =
                server.think(showing([image(byte, 30)]), Priority::Upload).finish().await.unwrap();
            assert_eq!(text, answer(&format!("p{byte} ").repeat(30)));
            cached.push(usage.cached_tokens);
        }
        assert_eq!(cached, [0, 12, 40]);
        assert_eq!(server.total(Kind::Encode), 60);
    });
}

#[test]
fn items_of_all_callers_are_packed_and_equal_ones_are_encoded_once() {
    for max_batch in [1, 2, 3, 8] {
        simulate(async {
            let server = Server::omni(LIMITS, crate::talker::CodecLimits { max_batch, ..CODEC }, |_| {});
            let questions = ["what time", "is it", "what time", "stop", "is it", "time is it"];
            let replies = questions.map(|words| server.think(showing([audio(words)]), Priority::Live).text());
            assert_eq!(together(replies).await, questions.map(answer));
            let items: Vec<_> = server.steps(Kind::Encode).iter().map(|step| step.rows).collect();
            assert_eq!((items.iter().sum::<usize>(), items.len()), (4, 4usize.div_ceil(max_batch)));
        });
    }
}

#[test]
fn a_long_encoding_holds_up_neither_text_nor_a_callers_audio() {
    simulate(async {
        let server = omni();
        let upload = server.think(showing((0..10).map(|byte| image(byte, 45))), Priority::Upload);
        tokio::time::sleep(ms(15)).await;
        let live = [request("is it"), showing([audio("what time")])]
            .map(|think| server.think(think, Priority::Live).text());
        assert_eq!(together(live).await, [answer("is it"), answer("what time")]);
        assert!(server.steps(Kind::Encode).len() <= 4);
        upload.text().await;
        assert_eq!(server.steps(Kind::Encode).len(), 11);
    });
}

#[test]
fn a_cancelled_requests_finished_windows_serve_the_next() {
    simulate(async {
        let (server, second) = (omni(), "what time is it what time is ");
        let dropped = server.think(showing([audio(second)]), Priority::Speculative);
        tokio::time::sleep(ms(5)).await;
        drop(dropped);
        tokio::time::sleep(ms(50)).await;
        assert_eq!((server.total(Kind::Encode), server.total(Kind::Think)), (WINDOW_ROWS + 2, 0));
        server.think(showing([audio(&format!("{second} stop"))]), Priority::Live).text().await;
        assert_eq!(server.total(Kind::Encode), WINDOW_ROWS + 2 + 4);
    });
}

#[test]
fn media_count_against_the_context_before_any_is_encoded() {
    simulate(async {
        let server = Server::omni(ThinkerLimits { context: 100, ..LIMITS }, CODEC, |_| {});
        let images: Vec<_> = (1..=5).map(|byte| image(byte, 40)).collect();
        let refused = server.think(showing(images.clone()), Priority::Upload).finish().await;
        assert_eq!(refused, Err(Failure::ContextFull { limit: 100 }));
        assert!(images[0].items().is_empty());

        let think = Think { overflow: Overflow::DropOldest, ..showing(images) };
        let text = server.think(think, Priority::Upload).text().await;
        assert_eq!(text, reply_to(&prompt(&[&"p5 ".repeat(40)])));
        assert_eq!(server.total(Kind::Encode), 40);
    });
}

#[test]
fn media_that_cannot_be_taken_fail_only_their_request() {
    simulate(async {
        let plain = Server::start(LIMITS).think(showing([image(1, 4)]), Priority::Upload);
        assert_eq!(plain.finish().await, Err(NO_ENCODER));

        let server = omni();
        let ask = |media| server.think(showing([media]), Priority::Upload).finish();
        let [refused, crashed, fine] = [audio("babble"), image(POISON, 45), audio("what")].map(ask);
        assert_eq!(refused.await, Err(Failure::Invalid("babble".into())));
        assert!(matches!(crashed.await, Err(Failure::Internal(_))));
        assert_eq!(fine.await.unwrap().0, answer("what"));
    });
}
