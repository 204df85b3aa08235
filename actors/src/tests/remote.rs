//! A remote thinker and a disaggregated encoder.

use std::sync::{Arc, Mutex};

use tokio::time::sleep;

use super::encoding::{image, showing};
use super::harness::*;
use super::simulated::Kind;
use crate::encoder::{Embedding, MultimodalItem, RemoteEncoder};
use crate::session::Outcome;
use crate::thinker::{FinishReason, Part, RemoteReply, RemoteThinker, ReplyDelta, Think, Usage};
use crate::{Failure, Priority, RemoteFuture, ThinkerPlacement};

const CONTEXT: usize = 1024;

#[derive(Default)]
struct Record {
    /// The last message of each request, and how many it had.
    asked: Vec<(String, usize)>,
    open: usize,
    words: usize,
}

/// It writes a word every step: three, or without end if its question has "40".
struct Engine {
    speculates: bool,
    record: Arc<Mutex<Record>>,
}

struct Stream {
    words_left: usize,
    record: Arc<Mutex<Record>>,
}

impl RemoteThinker for Engine {
    fn context(&self) -> usize {
        CONTEXT
    }

    fn speculates(&self) -> bool {
        self.speculates
    }

    fn start_reply<'a>(&'a self, request: &'a Think) -> RemoteFuture<'a, Box<dyn RemoteReply>> {
        let Part::Text(question) = &request.messages.last().unwrap().parts[0] else { unreachable!() };
        let mut record = self.record.lock().unwrap();
        record.asked.push((question.clone(), request.messages.len()));
        record.open += 1;
        let words_left = if question.contains("40") { usize::MAX } else { 3 };
        Box::pin(async move { Ok(Box::new(Stream { words_left, record: Arc::clone(&self.record) }) as _) })
    }
}

impl RemoteReply for Stream {
    fn next(&mut self) -> RemoteFuture<'_, (ReplyDelta, Usage)> {
        Box::pin(async {
            sleep(STEP).await;
            self.record.lock().unwrap().words += 1;
            self.words_left -= 1;
            let finish_reason = (self.words_left == 0).then_some(FinishReason::Stop);
            // Words of one length that never repeat, since a loop would be ended.
            let text = match self.words_left {
                ..3 => "time. ".into(),
                left => format!("{:04}. ", left % 10_000),
            };
            Ok((ReplyDelta { text, finish_reason, ..ReplyDelta::default() }, Usage::default()))
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.record.lock().unwrap().open -= 1;
    }
}

fn with_remote_thinker(speculates: bool) -> (Server, Arc<Mutex<Record>>) {
    let record = Arc::default();
    let engine: Arc<dyn RemoteThinker> = Arc::new(Engine { speculates, record: Arc::clone(&record) });
    (
        Server::start_with(LIMITS, |processors| processors.thinker = Some(ThinkerPlacement::Remote(engine))),
        record,
    )
}

#[test]
fn a_speculative_turn_reaches_a_remote_thinker_only_if_it_takes_them() {
    for (speculates, expected) in
        [(true, &["what time", "what time is it"][..]), (false, &["what time is it"])]
    {
        simulate(async {
            let (server, record) = with_remote_thinker(speculates);
            let mut caller = server.call(settings());
            caller.stream(&[speech("what time"), silence(300), speech("is it"), silence(3000)]).await;
            assert_eq!(caller.outcomes(), [Outcome::Completed]);
            let record = record.lock().unwrap();
            assert_eq!(record.asked.iter().map(|(question, _)| question).collect::<Vec<_>>(), expected);
        });
    }
}

#[test]
fn a_barge_in_closes_the_remote_replys_stream() {
    simulate(async {
        let (server, record) = with_remote_thinker(true);
        let mut caller = server.call(settings());
        caller.ask("say 40").await;
        caller.until_audio().await;
        assert_eq!(record.lock().unwrap().open, 1);
        caller.stream(&[speech("what time is it"), silence(3000)]).await;
        assert_eq!(caller.outcomes(), [Outcome::Interrupted, Outcome::Completed]);
        assert_eq!(record.lock().unwrap().open, 0);
    });
}

#[test]
fn a_remote_reply_is_read_no_faster_than_its_client_reads_and_not_for_ever() {
    simulate(async {
        let (server, record) = with_remote_thinker(true);
        let pending = server.think(request("say 40"), Priority::Upload);
        sleep(PATIENCE).await;
        assert_eq!(record.lock().unwrap().words, 4096_usize.div_ceil("time. ".len()));
        assert_eq!(pending.text().await.len(), (16 * CONTEXT).next_multiple_of("time. ".len()));
        assert_eq!(record.lock().unwrap().open, 0);
    });
}

#[test]
fn a_long_call_loses_its_older_half_at_once() {
    simulate(async {
        let (server, record) = with_remote_thinker(true);
        let mut caller = server.call(text_settings());
        for _ in 0..8 {
            caller.converse(&"time ".repeat(100)).await;
        }
        let counts: Vec<_> = record.lock().unwrap().asked.iter().map(|&(_, count)| count).collect();
        assert_eq!(counts, [2, 4, 6, 8, 10, 6, 8, 10]);
    });
}

/// It takes a second for each item, and notes each one's priority as it comes.
#[derive(Default)]
struct Disaggregated(Mutex<Vec<Priority>>);

impl RemoteEncoder for Disaggregated {
    fn encode(&self, item: Arc<MultimodalItem>, priority: Priority) -> RemoteFuture<'_, Embedding> {
        self.0.lock().unwrap().push(priority);
        Box::pin(async move {
            sleep(ms(1000)).await;
            let values = item.payload.get::<Vec<f32>>().ok_or(Failure::Internal("no item".into()))?;
            Ok(Embedding { values: values.clone(), deepstack: Vec::new() })
        })
    }
}

#[test]
fn a_disaggregated_encoder_gets_each_item_once_and_uploads_leave_room_for_calls() {
    simulate(async {
        let remote = Arc::new(Disaggregated::default());
        let server =
            Server::omni(LIMITS, CODEC, |processors| processors.disaggregate_encoder(remote.clone()));
        let upload = || server.think(showing((1..=20).map(|byte| image(byte, 1))), Priority::Upload).text();
        let uploads = [upload(), upload()];
        sleep(ms(500)).await;
        assert_eq!(server.think(showing([image(21, 3)]), Priority::Live).text().await, answer("p21 p21 p21"));
        together(uploads).await;
        let sent = remote.0.lock().unwrap();
        assert_eq!((sent.len(), sent.iter().position(|&priority| priority == Priority::Live)), (21, Some(8)));
        assert_eq!(server.total(Kind::Encode), 0);
    });
}
