use super::*;
use crate::ingest::Eagerness;

fn events(runs: &[(usize, f32)]) -> Vec<String> {
    events_under(TurnRules::default(), Completeness::OnHold, runs)
}

/// Each prediction comes as late as it can.
fn events_under(rules: TurnRules, prediction: Completeness, runs: &[(usize, f32)]) -> Vec<String> {
    let (mut endpointer, mut events) = (Endpointer::new(Some(rules), 600), Vec::new());
    for voicing in runs.iter().flat_map(|&(frames, voicing)| vec![voicing; frames]) {
        if let (true, Some(SpeechEvent::Paused { pause, .. })) =
            (endpointer.awaits_prediction(), events.last())
        {
            endpointer.set_prediction(*pause, prediction);
        }
        endpointer.push(&[0.0; FRAME], voicing, &mut events);
    }
    let describe = |event| match event {
        SpeechEvent::Started { at_ms } => Some(format!("started {at_ms}")),
        SpeechEvent::Paused { speech, .. } => Some(format!("paused with {}", speech.voicing.len())),
        SpeechEvent::Resumed => Some("resumed".into()),
        SpeechEvent::Stopped { at_ms, speech, .. } => {
            Some(format!("stopped {at_ms} with {}", speech.voicing.len()))
        }
        _ => None,
    };
    events.into_iter().filter_map(describe).collect()
}

#[test]
fn the_wait_follows_the_prediction_up_to_the_limit_of_each_eagerness() {
    let cases = [
        (Eagerness::Medium, Completeness::LogOdds(9.0), 256),
        (Eagerness::Medium, Completeness::LogOdds(1.0), 512),
        (Eagerness::Medium, Completeness::LogOdds(-1.0), 1280),
        (Eagerness::Medium, Completeness::LogOdds(-9.0), 2016),
        (Eagerness::Medium, Completeness::Unknown, 512),
        (Eagerness::Medium, Completeness::Dictating, 1504),
        (Eagerness::High, Completeness::OnHold, 2016),
        (Eagerness::Medium, Completeness::OnHold, 4000),
        (Eagerness::Low, Completeness::OnHold, 8000),
    ];
    for (eagerness, prediction, wait_ms) in cases {
        let rules = TurnRules { eagerness: Some(eagerness), ..TurnRules::default() };
        let events = events_under(rules, prediction, &[(10, 0.9), (300, 0.0)]);
        assert_eq!(events[2], format!("stopped {} with 14", 320 + wait_ms), "{eagerness:?} {prediction:?}");
    }
}

#[test]
fn a_turn_has_its_padding_and_the_same_audio_as_its_last_pause() {
    let expected = ["started 2880", "paused with 44", "stopped 4672 with 44"];
    assert_eq!(events(&[(100, 0.0), (30, 0.9), (100, 0.0)]), expected);
}

#[test]
fn a_short_pause_does_not_end_the_turn() {
    let expected = ["started 0", "paused with 24", "resumed", "paused with 54", "stopped 2112 with 54"];
    assert_eq!(events(&[(20, 0.9), (10, 0.0), (10, 0.9), (10, 0.4), (20, 0.0)]), expected);
}

#[test]
fn a_click_or_a_burst_of_buzz_starts_nothing() {
    assert!(events(&[(10, 0.0), (3, 1.0), (1, 0.0), (3, 1.0), (50, 0.0)]).is_empty());
}

#[test]
fn padding_is_bounded_whatever_the_rules_ask_for() {
    let mut endpointer =
        Endpointer::new(Some(TurnRules { prefix_padding_ms: u32::MAX, ..TurnRules::default() }), 600);
    for _ in 0..1000 {
        endpointer.push(&[0.0; FRAME], 0.0, &mut Vec::new());
    }
    assert_eq!(endpointer.buffer.frames(), frames_in(LONGEST_PADDING_MS));
}

#[test]
fn without_rules_only_speech_fills_the_buffer() {
    let mut endpointer = Endpointer::new(None, 10);
    let mut is_full_after = |milliseconds, voicing| {
        (0..frames_in(milliseconds)).for_each(|_| endpointer.push(&[0.0; FRAME], voicing, &mut Vec::new()));
        endpointer.is_full()
    };
    assert!(!is_full_after(60_000, 0.0) && !is_full_after(9000, 0.9) && is_full_after(1000, 0.9));
}

#[test]
fn a_monologue_gets_no_speculative_turn() {
    assert_eq!(events(&[(1000, 0.9), (16, 0.0)]), ["started 0", "stopped 32512 with 1004"]);
}

#[test]
fn endless_speech_is_ended_at_the_limit() {
    let expected = ["started 0", "stopped 600000 with 18750", "started 600000"];
    assert_eq!(events(&[(frames_in(600_000) + 10, 0.9)]), expected);
}

/// The turns in runs of `(frames, level in dB)`, with what is left audible of each. `None` is silence.
fn turns_by_level(runs: &[(usize, Option<i32>)]) -> Vec<String> {
    let rules = TurnRules { ignores_background: true, ..TurnRules::default() };
    let (mut endpointer, mut events) = (Endpointer::new(Some(rules), 600), Vec::new());
    for level in runs.iter().flat_map(|&(frames, level)| vec![level; frames]) {
        let amplitude = level.map_or(0.0, |level| 10_f32.powf(level as f32 / 20.0));
        endpointer.push(&[amplitude; FRAME], if level.is_some() { 0.9 } else { 0.0 }, &mut events);
    }
    let describe = |event| match event {
        SpeechEvent::Stopped { at_ms, speech, .. } => {
            let audible = speech.samples().iter().filter(|&&sample| sample > 0.0).count() / FRAME;
            Some(format!("{audible} frames, ended at frame {}", at_ms / 32))
        }
        _ => None,
    };
    events.into_iter().filter_map(describe).collect()
}

#[test]
fn talk_far_below_the_caller_neither_starts_a_turn_nor_holds_one() {
    let (caller, other) = (Some(-20), Some(-35));
    let turns = turns_by_level(&[(30, caller), (30, None), (300, other), (30, caller), (300, other)]);
    // The second keeps 6 frames for a soft onset, and 10 for a soft ending.
    assert_eq!(turns, ["30 frames, ended at frame 46", "46 frames, ended at frame 418"]);
}

#[test]
fn talk_that_began_before_the_caller_is_dropped_once_the_caller_is_heard() {
    let turns = turns_by_level(&[(100, Some(-40)), (60, Some(-20)), (300, Some(-40))]);
    assert_eq!(turns, ["79 frames, ended at frame 189"]);
}

#[test]
fn a_caller_who_shouts_or_drops_their_voice_loses_nothing() {
    let turns = turns_by_level(&[(60, Some(-20)), (90, Some(-30)), (30, None)]);
    assert_eq!(turns, ["150 frames, ended at frame 166"]);
    let turns = turns_by_level(&[(100, Some(-30)), (16, Some(-19)), (30, None), (30, Some(-28)), (30, None)]);
    assert_eq!(turns, ["116 frames, ended at frame 132", "30 frames, ended at frame 192"]);
}

#[test]
fn a_quiet_caller_and_a_soft_ending_keep_their_timing() {
    assert_eq!(turns_by_level(&[(30, Some(-60)), (30, None)]), ["30 frames, ended at frame 46"]);
    assert_eq!(
        turns_by_level(&[(30, Some(-20)), (30, Some(-35)), (30, None)]),
        ["60 frames, ended at frame 76"]
    );
}

#[test]
fn a_quieter_caller_is_heard_once_the_louder_one_has_been_gone_a_minute() {
    let turns = turns_by_level(&[(30, Some(-20)), (frames_in(61_000), None), (30, Some(-45)), (30, None)]);
    assert_eq!(turns.len(), 2);
}
