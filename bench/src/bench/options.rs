//! `bench`'s flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::report::counted;
use super::routes::Route;
use crate::endpoint::{Dialling, Transport};
use crate::track::Impairment;

const SENTENCE: &str = "On the last warm evening of September we carried the table into the garden, lit every \
                        candle we could find, and stayed there talking until the first birds began to sing.";
const LONGEST_SPAN: Duration = Duration::from_secs(30 * 24 * 3600);
const LONGEST_UPLOAD: Duration = Duration::from_secs(2 * 3600);
const MOST_AT_ONCE: i64 = 100_000;

#[derive(clap::Args)]
#[group(id = "bench")]
#[command(next_help_heading = "What to measure")]
pub struct Options {
    /// Numbers of chat streams to decode at once; 0 skips this part [default: 1,8, unless one of --capacity,
    /// --rest, --stages, --manifest, --tasks and --turn-taking is given]
    #[arg(long, value_delimiter = ',', value_name = "N,...", value_parser = value_parser!(u32).range(..=MOST_AT_ONCE))]
    streams: Option<Vec<u32>>,
    /// Numbers of callers to simulate; 0 skips this part [default: 1,4, with the same exceptions]
    #[arg(long, value_delimiter = ',', value_name = "N,...", value_parser = value_parser!(u32).range(..=MOST_AT_ONCE))]
    callers: Option<Vec<u32>>,
    /// Find the most callers whose p95 first audio is within this time, such as 1500ms, with no stall,
    /// refusal or error
    #[arg(long, value_name = "TIME", value_parser = positive_span, conflicts_with_all = ["callers", "rest"])]
    pub capacity: Option<Duration>,
    /// REST routes to load, one after the other; beside the callers if --callers is given
    #[arg(long, value_delimiter = ',', value_name = "ROUTE,...")]
    pub rest: Vec<Route>,
    /// Time each stage alone: transcription of the first question, prefill of 128 tokens, and speech
    #[arg(long)]
    pub stages: bool,
    /// Score word errors on the recordings that this table lists, by its columns file and transcript
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Score tool calls on the tasks in these folders, each with a session.json and a labels.jsonl
    #[arg(long, num_args = 1.., value_name = "FOLDER")]
    pub tasks: Vec<PathBuf>,
    /// Score semantic_vad on --questions, each one whole turn: the share that it cuts against its wait, beside plain
    /// silence
    #[arg(long, requires = "questions")]
    pub turn_taking: bool,
    /// Keep each run of callers or requests going for this long, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = positive_span)]
    pub duration: Option<Duration>,
    /// How long to wait for a server that sends nothing
    #[arg(long, default_value = "60s", value_name = "TIME", value_parser = positive_span)]
    pub timeout: Duration,
    /// Makes the callers' whims and the requests' arrivals repeatable
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
    #[command(flatten)]
    pub habits: Habits,
    #[command(flatten)]
    pub rooms: Rooms,
    #[command(flatten)]
    pub lines: Lines,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub content: Content,
    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Callers")]
pub struct Habits {
    /// Questions that each caller asks; with --duration, in each of its calls
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub turns: u16,
    /// Callers arrive evenly over this time
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = span)]
    pub arrivals: Duration,
    /// End each question with a commit, and not with a pause
    #[arg(long)]
    pub commit: bool,
    /// The chance that a caller talks over a reply
    #[arg(long, default_value_t = 0.0, value_name = "0..1", value_parser = chance)]
    pub interrupt: f64,
    /// The chance that a caller drops its socket at a random moment of a turn
    #[arg(long, default_value_t = 0.0, value_name = "0..1", value_parser = chance)]
    pub hang_up: f64,
    /// When the server closes or loses a call, call again and replay its history, and count no error
    #[arg(long)]
    pub reconnect: bool,
    /// Where --capacity stops
    #[arg(long, default_value_t = 1024, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_AT_ONCE))]
    pub most_callers: u32,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Callers' rooms")]
pub struct Rooms {
    /// Each reply comes back through a room at this level, such as -15
    #[arg(long, value_name = "DB", value_parser = decibels, allow_negative_numbers = true, conflicts_with = "commit")]
    pub echo: Option<f32>,
    /// The longest delay of that echo; each call has its own
    #[arg(long, default_value = "600ms", value_name = "TIME", value_parser = short_delay)]
    pub echo_delay: Duration,
    /// A neighbour says the questions without a break, at this level beside the caller's, such as -15
    #[arg(long, value_name = "DB", value_parser = decibels, allow_negative_numbers = true, conflicts_with = "commit")]
    pub babble: Option<f32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Callers' lines")]
pub struct Lines {
    /// What calls go over; with several, each server is measured over each
    #[arg(long, value_delimiter = ',', default_value = "websocket", value_name = "TRANSPORT,...")]
    pub transport: Vec<Transport>,
    /// The server's port for SIP over UDP
    #[arg(long, default_value_t = 5060, value_name = "N")]
    pub sip_port: u16,
    /// The chance that a packet of a caller's audio is lost, over WebRTC or SIP
    #[arg(long, default_value_t = 0.0, value_name = "0..1", value_parser = chance)]
    pub loss: f64,
    /// How much earlier or later than the mean each such packet may come, such as 40ms
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = short_delay)]
    pub jitter: Duration,
}

impl Lines {
    pub fn is_impaired(&self) -> bool {
        self.loss > 0.0 || !self.jitter.is_zero()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "REST requests")]
pub struct Load {
    /// Numbers of requests to keep in flight; --manifest, --tasks and --turn-taking use the first
    #[arg(long, value_delimiter = ',', default_value = "1", value_name = "N,...", value_parser = value_parser!(u32).range(1..=MOST_AT_ONCE))]
    pub concurrency: Vec<u32>,
    /// Mean numbers of requests a second, which arrive at random (Poisson) and wait for no answer
    #[arg(long, value_delimiter = ',', value_name = "R,...", value_parser = rate, requires = "rest", conflicts_with = "concurrency")]
    pub rate: Vec<f64>,
    /// Requests in each run [default: 16, or 4 for each one in flight]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), requires = "rest", conflicts_with = "duration")]
    pub requests: Option<u32>,
    /// Upload the questions joined up to each of these lengths, such as 1m,10m, and not one by one
    #[arg(long, value_delimiter = ',', value_name = "TIME,...", value_parser = upload_length, requires = "rest")]
    pub upload: Vec<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What is asked")]
pub struct Content {
    /// Recordings of questions, or folders of them; without them, the first server's own voice asks
    #[arg(long, num_args = 1.., value_name = "FILE")]
    pub questions: Vec<PathBuf>,
    /// Give no cache anything to reuse: ask no question twice, and start each --text with another number
    #[arg(long, conflicts_with = "upload")]
    pub distinct: bool,
    /// Have the first server's voice speak the tasks that have only a text
    #[arg(long, requires = "tasks")]
    pub speak: bool,
    /// The longest reply to a caller or a chat request [default: 40, and 200 in a task]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub reply_tokens: Option<u16>,
    /// What the speech route is asked to say [default: a sentence of about 10 s]
    #[arg(long, default_value = SENTENCE, hide_default_value = true)]
    pub text: String,
    /// The language that transcription requests name [default: none, so that the server detects it]
    #[arg(long, value_name = "CODE")]
    pub language: Option<String>,
    /// The model that requests name [default: the first that the server lists]
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Another model for transcriptions and translations
    #[arg(long, value_name = "NAME")]
    pub transcription_model: Option<String>,
    /// Another model for speech
    #[arg(long, value_name = "NAME")]
    pub speech_model: Option<String>,
    /// The voice that speech requests name
    #[arg(long, default_value = "alloy", value_name = "NAME")]
    pub voice: String,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub struct Output {
    /// What to call a server in reports; give --url and --name again for each one to compare
    #[arg(long)]
    pub name: Vec<String>,
    /// Write every figure, turn and request as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write a page of plots and tables that needs no other file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the plot of first audio against callers
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Measure nothing, and report these files from --json side by side
    #[arg(long, num_args = 1.., value_name = "FILE", conflicts_with_all = ["url", "streams", "callers", "capacity", "rest", "stages", "manifest", "tasks", "turn_taking"])]
    pub from: Vec<PathBuf>,
}

impl Options {
    pub fn streams(&self) -> Vec<u32> {
        self.counts(self.streams.as_deref(), &[1, 8])
    }

    pub fn callers(&self) -> Vec<u32> {
        self.counts(self.callers.as_deref(), &[1, 4])
    }

    fn counts(&self, given: Option<&[u32]>, usual: &[u32]) -> Vec<u32> {
        let other_part = self.capacity.is_some()
            || !self.rest.is_empty()
            || self.stages
            || self.turn_taking
            || self.manifest.is_some()
            || !self.tasks.is_empty();
        let counts = given.unwrap_or(if other_part { &[] } else { usual });
        counts.iter().copied().filter(|&count| count > 0).collect()
    }

    pub fn dialling(&self, transport: Transport) -> Dialling {
        let Lines { sip_port, loss, jitter, .. } = self.lines;
        Dialling {
            transport,
            sip_port,
            decodes: self.rooms.echo.is_some(),
            impairment: Impairment { loss, jitter, seed: self.seed },
        }
    }

    /// For callers and chat requests.
    pub fn reply_tokens(&self) -> u16 {
        self.content.reply_tokens.unwrap_or(40)
    }

    pub fn has_callers(&self) -> bool {
        !self.callers().is_empty() || self.capacity.is_some()
    }

    /// The time over which callers arrive. A short run must still have them all on the line together.
    pub fn arrivals(&self) -> Duration {
        self.duration.map_or(self.habits.arrivals, |duration| self.habits.arrivals.min(duration / 2))
    }

    /// The callers' workload in a sentence, for reports.
    pub fn workload(&self) -> String {
        let (Habits { turns, commit, interrupt, hang_up, .. }, arrivals) = (&self.habits, self.arrivals());
        let ending = if *commit { "a commit" } else { "a pause" };
        let (questions, tokens) = (counted((*turns).into(), "question"), self.reply_tokens());
        let mut text = format!(
            "Callers arrive over {arrivals:?}. A call has {questions}, ended by {ending}, with replies of at most \
             {tokens} tokens."
        );
        if let Some(duration) = self.duration {
            text += &format!(" They keep calling for {duration:?}.");
        }
        for (chance, deed) in [(*interrupt, "interrupt"), (*hang_up, "hang up in")] {
            if chance > 0.0 {
                text += &format!(" They {deed} {:.0}% of turns.", chance * 100.0);
            }
        }
        for (level, sound) in [(self.rooms.echo, "Replies echo"), (self.rooms.babble, "A neighbour talks")] {
            text.extend(level.map(|db| format!(" {sound} at {db} dB.")));
        }
        if self.lines.is_impaired() {
            let Lines { loss, jitter, .. } = self.lines;
            text += &format!(" Tracks lose {:.1}% of packets, with {jitter:?} of jitter.", loss * 100.0);
        }
        text
    }
}

fn span(text: &str) -> Result<Duration, String> {
    let span = text.parse::<jiff::SignedDuration>().ok().and_then(|span| span.try_into().ok());
    span.or((text == "0").then_some(Duration::ZERO))
        .filter(|&span| span <= LONGEST_SPAN)
        .ok_or("give a time with its unit, such as 800ms, 90s or 10m, of at most 720h".into())
}

fn positive_span(text: &str) -> Result<Duration, String> {
    Some(span(text)?).filter(|span| !span.is_zero()).ok_or("give a time above zero".into())
}

fn upload_length(text: &str) -> Result<Duration, String> {
    Some(positive_span(text)?).filter(|&length| length <= LONGEST_UPLOAD).ok_or("the limit is 2h".into())
}

fn short_delay(text: &str) -> Result<Duration, String> {
    Some(span(text)?).filter(|delay| delay.as_secs_f64() <= 5.0).ok_or("the limit is 5s".into())
}

fn decibels(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|db| (-90.0..=0.0).contains(db)).ok_or("give a number from -90 to 0")
}

fn chance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|chance| (0.0..=1.0).contains(chance)).ok_or("give a number from 0 to 1")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.001..=1e5).contains(rate)).ok_or("give a number from 0.001 to 100000")
}
