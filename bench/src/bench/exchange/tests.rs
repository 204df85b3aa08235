use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::*;

const LISTENS: Intent =
    Intent { commits: false, interrupts_after: None, hangs_up_after: None, patience: Duration::from_secs(5) };
const INTERRUPTS: Intent = Intent { interrupts_after: Some(Duration::from_millis(500)), ..LISTENS };

struct Lived {
    turn: Turn,
    reply: Option<Reply>,
    ended: Instant,
    /// All but the audio.
    sent: Vec<Value>,
}

/// Asks a question of 100 ms of silence and 900 of speech, whose last packet leaves at 980 ms. Each event arrives at
/// its millisecond, and `closed` is the end of the socket.
fn live(intent: Intent, after: Option<Lived>, script: &[(u64, Value)]) -> Result<Lived> {
    let question = Question::new("q".into(), [vec![0.0; 2400], vec![0.5; 21_600]].concat())?;
    let (began, over) = after.map_or((Instant::now(), None), |lived| (lived.ended, lived.reply));
    let mut exchange = Exchange::new(&question, intent, over, began);
    for elapsed in 0.. {
        let now = began + Duration::from_millis(elapsed);
        let mut outcome = if elapsed % 20 == 0 { exchange.tick(now)? } else { None };
        for (_, event) in script.iter().filter(|(at, _)| *at == elapsed) {
            exchange.hear(event, now)?;
            outcome = outcome.or((event["type"] == "closed").then(|| exchange.outcome_if_closed()));
        }
        if let Some(outcome) = outcome {
            let sent = exchange.outbox.iter().map(|sent| sent.message.to_string().parse::<Value>().unwrap());
            let sent = sent.filter(|event| event["audio"].is_null()).collect();
            let (turn, reply) = exchange.finish(outcome);
            return Ok(Lived { turn, reply, ended: now, sent });
        }
    }
    unreachable!()
}

fn event(kind: &str) -> Value {
    json!({"type": kind})
}

fn created() -> Value {
    event("response.created")
}

fn audio(ms: usize) -> Value {
    json!({"type": "response.output_audio.delta", "item_id": "item", "delta": STANDARD.encode(vec![0; ms * 48])})
}

fn done(status: &str, reason: &str) -> Value {
    json!({"type": "response.done", "response": {"status": status, "status_details": {"reason": reason}}})
}

fn completed() -> Value {
    done("completed", "")
}

fn interrupted(intent: Intent, ending: &[(u64, Value)]) -> Option<Lived> {
    let lived = live(intent, None, &[&[(1400, created()), (1480, audio(2000))], ending].concat()).unwrap();
    assert_eq!(lived.turn.outcome, Outcome::Interrupted);
    Some(lived)
}

fn answer_after(events: &[(u64, Value)]) -> Vec<(u64, Value)> {
    [events, &[(2000, created()), (2080, audio(100)), (2090, completed())]].concat()
}

#[test]
fn first_audio_runs_from_the_last_speech_and_a_stall_is_a_dry_player() {
    for (second_piece_at, stalls, stalled_ms) in [(1780, 0, 0.0), (1781, 1, 1.0), (2030, 1, 250.0)] {
        let script =
            [(1400, created()), (1480, audio(200)), (second_piece_at, audio(300)), (2100, completed())];
        let Lived { turn, .. } = live(LISTENS, None, &script).unwrap();
        assert_eq!(
            (turn.outcome, turn.first_audio_ms, turn.reply_ms),
            (Outcome::Answered, Some(500.0), 500.0)
        );
        assert_eq!((turn.stalls, turn.stalled_ms), (stalls, stalled_ms));
    }
}

#[test]
fn a_reply_to_a_pause_inside_the_question_is_not_the_one_timed() {
    let early = [(600, created()), (990, audio(10)), (995, completed())];
    let Lived { turn, .. } = live(LISTENS, None, &early).unwrap();
    assert_eq!((turn.outcome, turn.first_audio_ms), (Outcome::Early, None));

    let owed = (1500, event("input_audio_buffer.speech_stopped"));
    let later = [owed, (3900, created()), (3980, audio(10)), (3990, completed())];
    let Lived { turn, .. } = live(LISTENS, None, &[&early[..], &later].concat()).unwrap();
    assert_eq!((turn.outcome, turn.first_audio_ms), (Outcome::Answered, Some(3000.0)));
}

#[test]
fn silence_is_timed_from_the_first_word_and_the_server_learns_what_was_played() {
    let stops =
        [(400, event("input_audio_buffer.speech_started")), (410, audio(20)), (420, done("cancelled", ""))];
    let Lived { turn, sent, .. } =
        live(LISTENS, interrupted(INTERRUPTS, &[]), &answer_after(&stops)).unwrap();
    assert_eq!(
        (turn.fell_silent_ms, turn.played_on, turn.first_audio_ms),
        (Some(300.0), false, Some(1100.0))
    );
    let played: Vec<_> = sent.iter().map(|event| (&event["item_id"], &event["audio_end_ms"])).collect();
    assert_eq!(played, [(&json!("item"), &json!(800))]);
}

#[test]
fn a_reply_that_plays_on_under_an_interruption_has_no_time_to_fall_silent() {
    let previous = interrupted(INTERRUPTS, &[(1500, completed())]);
    let too_late = [(1700, event("input_audio_buffer.speech_started"))];
    let Lived { turn, .. } = live(LISTENS, previous, &answer_after(&too_late)).unwrap();
    assert_eq!((turn.fell_silent_ms, turn.played_on), (None, true));
}

#[test]
fn push_to_talk_cancels_and_commits() {
    let previous = interrupted(Intent { commits: true, ..INTERRUPTS }, &[]);
    let script = answer_after(&[(30, done("cancelled", ""))]);
    let Lived { turn, sent, .. } = live(Intent { commits: true, ..LISTENS }, previous, &script).unwrap();
    let kinds: Vec<_> = sent.iter().map(|event| &event["type"]).collect();
    assert_eq!(
        kinds,
        ["response.cancel", "conversation.item.truncate", "input_audio_buffer.commit", "response.create"]
    );
    assert_eq!(turn.fell_silent_ms, Some(30.0));
}

#[test]
fn a_reply_is_cut_short_by_its_socket_or_its_server_but_not_by_the_token_limit() {
    let closed = |at| (at, event("closed"));
    for (ending, outcome) in [
        (vec![closed(1200)], Outcome::Unanswered),
        (vec![closed(1600)], Outcome::CutShort),
        (vec![(1500, completed()), closed(1600)], Outcome::Answered),
        (vec![(1500, done("incomplete", "shutdown"))], Outcome::CutShort),
        (vec![(1500, done("incomplete", "max_output_tokens"))], Outcome::Answered),
    ] {
        let script = [&[(1400, created()), (1480, audio(500))], &ending[..]].concat();
        assert_eq!(live(LISTENS, None, &script).unwrap().turn.outcome, outcome, "{ending:?}");
    }
}

#[test]
fn a_caller_set_on_hanging_up_always_does() {
    for (after_ms, first_audio_ms) in [(300, None), (60_000, Some(1100.0))] {
        let intent = Intent { hangs_up_after: Some(Duration::from_millis(after_ms)), ..LISTENS };
        let Lived { turn, .. } = live(intent, None, &answer_after(&[])).unwrap();
        assert_eq!((turn.outcome, turn.first_audio_ms), (Outcome::HungUp, first_audio_ms));
    }
}

#[test]
fn patience_runs_out_on_silence_and_not_on_a_long_reply() {
    let failure = |script: &[_]| live(LISTENS, None, script).err().map(|error| error.to_string());
    assert_eq!(failure(&[]).unwrap(), "no whole spoken reply within 5s");
    assert_eq!(failure(&[(1400, created()), (1500, completed())]).unwrap(), "a reply had no audio");
    assert_eq!(failure(&[(1400, created()), (1480, audio(9000)), (1500, completed())]), None);
}
