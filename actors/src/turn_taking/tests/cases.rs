//! The table, by subject.

use std::time::Duration;

use super::Activity::*;
use super::Case;
use super::Input::*;
use crate::turn_taking::Completeness::{Dictating, LogOdds};

pub const ALL: &[&[Case]] = &[
    SPECULATIVE_TURNS,
    BARGE_IN,
    BACKCHANNELS,
    STREAMING_PREFILL,
    SEMANTIC_WAITS,
    SUSPENDED_REPLIES,
    MANUAL_TURNS,
    RESPONSE_TRIGGERS,
];

const SPECULATIVE_TURNS: &[Case] = &[
    Case {
        name: "a reply that starts in the pause is confirmed when the turn ends",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Interim, &[]),
            (Paused, &["transcribe #1 Speculative"]),
            (Transcribed(1, "Hi"), &["predict from Hi", "speculate on Hi"]),
            (Predicted(1, LogOdds(2.0)), &["pause 1 is LogOdds(2.0)"]),
            (Ready, &[]),
            (Stopped, &["A stopped", "commit A", "record A", "A: Hi", "respond", "confirm reply"]),
            (Assistant(Silent), &[]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "speech that resumes cancels the pause's work, and late results are ignored",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Resumed, &["cancel #1"]),
            (Paused, &["transcribe #2 Speculative"]),
            (Transcribed(1, "Hi"), &[]),
            (Transcribed(2, "Hi you"), &["predict from Hi you", "speculate on Hi you"]),
            (Resumed, &["cancel prediction", "cancel reply"]),
        ],
    },
    Case {
        name: "a transcription that is still running at the end of the turn is kept",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Stopped, &["A stopped", "commit A", "confirm #1"]),
            (Ready, &[]),
            (Transcribed(1, "Hi"), &["record A", "A: Hi"]),
            (Ready, &["respond"]),
        ],
    },
    Case {
        name: "a change to the prompt cancels the speculative reply but keeps the transcript",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Transcribed(1, "Hi"), &["predict from Hi", "speculate on Hi"]),
            (ItemAdded, &["cancel reply"]),
            (PromptChanged, &[]),
            (Stopped, &["cancel prediction", "A stopped", "commit A", "record A", "A: Hi", "respond"]),
        ],
    },
    Case {
        name: "a model that takes audio waits for no transcript",
        setup: |call| call.config.takes_audio = true,
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative caption", "speculate on audio"]),
            (Stopped, &["A stopped", "commit A with audio", "confirm #1", "respond", "confirm reply"]),
            (Assistant(Silent), &[]),
            (Transcribed(1, "Um"), &["record A", "A: Um"]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "no reply is speculated on while an earlier turn awaits its transcript",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Stopped, &["A stopped", "commit A", "transcribe #1 Live"]),
            (Started, &["B started"]),
            (Paused, &["transcribe #2 Speculative"]),
            (Transcribed(2, "Bye"), &["predict from Bye"]),
        ],
    },
    Case {
        name: "a noise gets no reply, speculative or not",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Transcribed(1, "Um"), &["predict from Um"]),
            (Stopped, &["cancel prediction", "A stopped", "commit A", "record A", "forget A", "A: Um"]),
            (Ready, &[]),
        ],
    },
];

const BARGE_IN: &[Case] = &[
    Case {
        name: "words before a pause interrupt, and their reply starts at once",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Paused, &["transcribe #1 Live"]),
            (Transcribed(1, "Stop"), &["A started", "barge in", "predict from Stop", "speculate on Stop"]),
        ],
    },
    Case {
        name: "words in an interim transcript interrupt, though its last word does not count",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Opening, &["transcribe #1 Live"]),
            (Opening, &[]),
            (Transcribed(1, "Can"), &[]),
            (Opening, &["transcribe #2 Live"]),
            (Transcribed(2, "Can you"), &["A started", "barge in"]),
        ],
    },
    Case {
        name: "sustained speech interrupts before its words are known",
        setup: |_| {},
        rows: &[
            (Assistant(Playing), &[]),
            (Started, &[]),
            (Opening, &["transcribe #1 Live"]),
            (Sustained, &["A started", "barge in"]),
            (Transcribed(1, "Hold on"), &[]),
        ],
    },
    Case {
        name: "without ASR any speech interrupts",
        setup: |call| call.config.has_asr = false,
        rows: &[(Assistant(Speaking(3000)), &[]), (Started, &["A started", "barge in"])],
    },
    Case {
        name: "speech that cannot be transcribed interrupts",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Stopped, &["transcribe #1 Live"]),
            (TranscriptionFailed(1), &["A started", "barge in", "A stopped", "commit A", "A: failed"]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a pending interruption that has ended is committed before the turn after it",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Stopped, &["transcribe #1 Live"]),
            (Started, &[]),
            (Sustained, &["A started", "barge in", "A stopped", "commit A", "B started"]),
            (Transcribed(1, "Mhmm"), &["record A", "A: Mhmm"]),
        ],
    },
    Case {
        name: "a pending interruption holds a reply back until its words are known, or for a limited time",
        setup: |_| {},
        rows: &[
            (Assistant(Preparing), &[]),
            (Started, &[]),
            (Wait(200), &[]),
            (Paused, &["transcribe #1 Live"]),
            (NextDeadline, &["in 1000 ms"]),
            (Transcribed(1, "Um"), &["pause 1 is Unknown"]),
            (NextDeadline, &[]),
            (Resumed, &[]),
            (NextDeadline, &["in 1000 ms"]),
            (Wait(1000), &[]),
            (NextDeadline, &[]),
        ],
    },
    Case {
        name: "with barge-in off, a turn over a reply is answered after it",
        setup: |call| call.config.interruptible = false,
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Transcribed(1, "Stop"), &["predict from Stop"]),
            (Stopped, &["cancel prediction", "A stopped", "commit A", "record A", "A: Stop"]),
            (Started, &["B started"]),
            (Paused, &["transcribe #2 Speculative"]),
            (Assistant(Silent), &[]),
            (Transcribed(2, "Now"), &["predict from Now", "speculate on Now"]),
            (Ready, &["cancel reply", "respond"]),
        ],
    },
];

const STREAMING_PREFILL: &[Case] = &[
    Case {
        name: "each interim transcript is prefilled, and is the draft of the next",
        setup: |call| call.config.streaming_prefill = true,
        rows: &[
            (Started, &["A started", "prefill \"Hello\""]),
            (Interim, &["transcribe #1 Opportunistic"]),
            (Interim, &[]),
            (Transcribed(1, "What time"), &["prefill \"What time\""]),
            (Interim, &["transcribe #2 Opportunistic from \"What time\""]),
            (Paused, &["transcribe #3 Speculative from \"What time\"", "cancel #2"]),
            (Transcribed(2, "What time is"), &[]),
        ],
    },
    Case {
        name: "speech over a reply is not prefilled, and not transcribed for that",
        setup: |call| call.config.streaming_prefill = true,
        rows: &[(Assistant(Speaking(3000)), &[]), (Started, &[]), (Interim, &[])],
    },
];

const BACKCHANNELS: &[Case] = &[
    Case {
        name: "a backchannel is never announced",
        setup: |call| call.config.interim_transcripts = true,
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Interim, &["transcribe #1 Live"]),
            (Transcribed(1, "Mhmm mhmm"), &[]),
            (Interim, &["transcribe #2 Live"]),
            (Transcribed(2, "Mhmm mhmm mhmm"), &[]),
            (Paused, &["transcribe #3 Live"]),
            (Transcribed(3, "Mhmm mhmm mhmm"), &["pause 1 is Unknown"]),
            (Stopped, &["drop backchannel"]),
            (Assistant(Silent), &[]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a backchannel is a turn if the reply has been played by the time it ends",
        setup: |_| {},
        rows: &[
            (Assistant(Playing), &[]),
            (Started, &[]),
            (Paused, &["transcribe #1 Live"]),
            (Transcribed(1, "Mhmm"), &["pause 1 is Unknown"]),
            (Wait(1000), &[]),
            (Stopped, &["A started", "A stopped", "commit A", "record A", "A: Mhmm", "respond"]),
        ],
    },
    Case {
        name: "yes is a backchannel over a statement, and an answer over a question",
        setup: |call| call.config.answer_turns = false,
        rows: &[
            (Assistant(Playing), &[]),
            (Started, &[]),
            (Stopped, &["transcribe #1 Live"]),
            (Transcribed(1, "Yes"), &["drop backchannel"]),
            (Assistant(Asking), &[]),
            (Started, &[]),
            (Paused, &["transcribe #2 Live"]),
            (Transcribed(2, "Yes"), &["B started", "barge in", "predict from Yes"]),
        ],
    },
    Case {
        name: "okay before a reply has begun is the rest of the caller's turn",
        setup: |_| {},
        rows: &[
            (Assistant(Preparing), &[]),
            (Started, &[]),
            (Paused, &["transcribe #1 Live"]),
            (Transcribed(1, "Okay"), &["A started", "barge in", "predict from Okay", "speculate on Okay"]),
        ],
    },
    Case {
        name: "a model that takes audio is not shown a backchannel",
        setup: |call| call.config.takes_audio = true,
        rows: &[
            (Assistant(Playing), &[]),
            (Started, &[]),
            (Paused, &["transcribe #1 Live"]),
            (Stopped, &["confirm #1"]),
            (Transcribed(1, "Mhmm"), &["drop backchannel"]),
            (Ready, &[]),
        ],
    },
];

const SEMANTIC_WAITS: &[Case] = &[
    Case {
        name: "a transcript that the wait depends on is no caption, and is live once audio is held for it",
        setup: |call| (call.config.is_semantic, call.config.takes_audio) = (true, true),
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative", "speculate on audio"]),
            (AudioHeld, &["confirm #1"]),
            (Transcribed(1, "Go to"), &["predict from Go to"]),
            (AudioHeld, &[]),
            (Predicted(1, Dictating), &["pause 1 is Dictating"]),
            (Resumed, &["cancel reply"]),
        ],
    },
    Case {
        name: "the detector is still asked when transcription fails",
        setup: |call| call.config.is_semantic = true,
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (TranscriptionFailed(1), &["predict from audio"]),
        ],
    },
    Case {
        name: "a late prediction is ignored",
        setup: |call| (call.config.is_semantic, call.config.answer_turns) = (true, false),
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Transcribed(1, "Why"), &["predict from Why"]),
            (Resumed, &["cancel prediction"]),
            (Paused, &["transcribe #2 Speculative"]),
            (Predicted(1, Dictating), &[]),
        ],
    },
];

const SUSPENDED_REPLIES: &[Case] = &[
    Case {
        name: "a reply that was stopped for nothing resumes, and the noise is forgotten",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Sustained, &["A started", "barge in"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Transcribed(1, "Yeah, yeah"), &["predict from Yeah, yeah"]),
            (Ready, &[]),
            (
                Stopped,
                &[
                    "cancel prediction",
                    "A stopped",
                    "commit A",
                    "record A",
                    "forget A",
                    "A: Yeah, yeah",
                    "resume",
                ],
            ),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a first word that means stop interrupts, and the whole words settle it",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Opening, &["transcribe #1 Live"]),
            (Transcribed(1, "Stop"), &["A started", "barge in"]),
            (Opening, &[]),
            (Paused, &["transcribe #2 Speculative"]),
            (Transcribed(2, "Stop it"), &["drop suspended", "predict from Stop it", "speculate on Stop it"]),
        ],
    },
    Case {
        name: "a long yes answers the question that it cut off",
        setup: |_| {},
        rows: &[
            (Assistant(Asking), &[]),
            (Started, &[]),
            (Sustained, &["A started", "barge in"]),
            (Stopped, &["A stopped", "commit A", "transcribe #1 Live"]),
            (Transcribed(1, "Yes"), &["drop suspended", "record A", "A: Yes"]),
            (Ready, &["respond"]),
        ],
    },
    Case {
        name: "a model that takes audio is not asked until the transcript shows that the reply need not resume",
        setup: |call| call.config.takes_audio = true,
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Sustained, &["A started", "barge in"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Stopped, &["A stopped", "commit A with audio", "confirm #1"]),
            (Ready, &[]),
            (Transcribed(1, "Why"), &["drop suspended", "record A", "A: Why"]),
            (Ready, &["respond"]),
        ],
    },
];

const MANUAL_TURNS: &[Case] = &[
    Case {
        name: "push-to-talk announces no speech, interrupts nothing and triggers no reply",
        setup: |_| {},
        rows: &[
            (Assistant(Playing), &[]),
            (Commit, &["commit A", "transcribe #1 Live"]),
            (Transcribed(1, "Hi"), &["record A", "A: Hi"]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "push-to-talk's deltas belong to the committed item, and add up to its transcript",
        setup: |call| call.config.interim_transcripts = true,
        rows: &[
            (Interim, &["transcribe #1 Speculative"]),
            (Transcribed(1, "One two"), &[]),
            (Interim, &["transcribe #2 Speculative"]),
            (Transcribed(2, "One two three"), &["A +One two"]),
            (Interim, &["transcribe #3 Speculative"]),
            (Commit, &["cancel #3", "commit A", "transcribe #4 Live"]),
            (Transcribed(4, "One two three"), &["record A", "A + three", "A: One two three"]),
        ],
    },
    Case {
        name: "a commit in a pause drops the speculative turn",
        setup: |call| call.config.takes_audio = true,
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative caption", "speculate on audio"]),
            (Commit, &["cancel #1", "cancel reply", "commit A with audio", "transcribe #2 Live caption"]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a commit keeps a pending interruption, and does not barge in",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(3000)), &[]),
            (Started, &[]),
            (Commit, &["commit A", "transcribe #1 Live"]),
            (Transcribed(1, "Mhmm"), &["record A", "A: Mhmm"]),
        ],
    },
    Case {
        name: "a clear drops the turn, and so does switching turn detection off",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative"]),
            (Clear, &["cancel #1", "cleared"]),
            (Started, &["B started"]),
            (Paused, &["transcribe #2 Speculative"]),
            (Abandoned, &["cancel #2"]),
            (Commit, &["commit C", "transcribe #3 Live"]),
        ],
    },
    Case {
        name: "the transcript of an item is sent, and that of a reply's context is only recorded",
        setup: |_| {},
        rows: &[
            (ItemAudio("X"), &["transcribe #1 Live"]),
            (ContextAudio("Y"), &["transcribe #2 Live"]),
            (ContextAudio("Z"), &["transcribe #3 Live"]),
            (Transcribed(2, "Hi"), &["record Y"]),
            (ContextDropped("Z"), &["cancel #3"]),
            (Transcribed(1, "Hi"), &["record X", "X: Hi"]),
            (Ready, &[]),
        ],
    },
];

const RESPONSE_TRIGGERS: &[Case] = &[
    Case {
        name: "two turns get one reply, which waits for the caller to finish",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Stopped, &["A stopped", "commit A", "transcribe #1 Live"]),
            (Started, &["B started"]),
            (Transcribed(1, "Hi"), &["record A", "A: Hi"]),
            (Ready, &[]),
            (Stopped, &["B stopped", "commit B", "transcribe #2 Live"]),
            (Ready, &[]),
            (Transcribed(2, "Tom"), &["record B", "B: Tom"]),
            (Ready, &["respond"]),
            (Assistant(Silent), &[]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a reply that a noise interrupts as it begins is made again, and one that was under way is not",
        setup: |_| {},
        rows: &[
            (Assistant(Speaking(1499)), &[]),
            (Started, &[]),
            (Sustained, &["A started", "barge in"]),
            (Stopped, &["A stopped", "commit A", "transcribe #1 Live"]),
            (Transcribed(1, "Ahem"), &["record A", "forget A", "A: Ahem"]),
            (Ready, &["forget false start", "respond"]),
            (Assistant(Speaking(1500)), &[]),
            (Started, &[]),
            (Sustained, &["B started", "barge in"]),
            (Clear, &["cleared"]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a turn is not answered if its item is gone, or if the client's own reply saw it",
        setup: |_| {},
        rows: &[
            (Started, &["A started"]),
            (Stopped, &["A stopped", "commit A", "transcribe #1 Live"]),
            (ItemRemoved("A"), &[]),
            (Transcribed(1, "Hi"), &["record A", "A: Hi"]),
            (Ready, &[]),
            (Started, &["B started"]),
            (Stopped, &["B stopped", "commit B", "transcribe #2 Live"]),
            (Transcribed(2, "Hi"), &["record B", "B: Hi"]),
            (HistoryAnswered, &[]),
            (Ready, &[]),
        ],
    },
    Case {
        name: "a draining call answers only what was said before, and a closing one waits for nothing",
        setup: |call| call.config.takes_audio = true,
        rows: &[
            (Started, &["A started"]),
            (Paused, &["transcribe #1 Speculative caption", "speculate on audio"]),
            (Drain, &[]),
            (Stopped, &["A stopped", "commit A with audio", "confirm #1", "respond", "confirm reply"]),
            (Assistant(Silent), &[]),
            (Wait(1000), &[]),
            (Started, &["B started"]),
            (Paused, &["transcribe #2 Speculative caption", "speculate on audio"]),
            (Stopped, &["B stopped", "commit B with audio", "confirm #2", "cancel reply"]),
            (Closing, &["cancel #1", "cancel #2"]),
        ],
    },
    Case {
        name: "the idle timeout counts from the end of playback, and anything from the client restarts it",
        setup: |call| call.config.idle_timeout = Some(Duration::from_secs(5)),
        rows: &[
            (Assistant(AwaitingToolResult), &[]),
            (NextDeadline, &[]),
            (Assistant(Playing), &[]),
            (NextDeadline, &["in 6000 ms"]),
            (Wait(5999), &[]),
            (ItemAdded, &[]),
            (NextDeadline, &["in 5000 ms"]),
            (Wait(5000), &["commit A as 5s of silence"]),
            (Ready, &["respond"]),
            (Assistant(Silent), &[]),
            (Started, &["B started"]),
            (NextDeadline, &[]),
        ],
    },
];
