//! What is known of one server. These types are the JSON report.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Measurement, TaskSet, TurnScore};

#[derive(Default, Serialize, Deserialize)]
pub struct Results {
    pub name: String,
    /// The harness's version, and when it started.
    pub harness: String,
    pub date: String,
    pub models: Vec<String>,
    pub random_weights: bool,
    pub workload: String,
    pub decoding: Vec<Decoding>,
    pub stages: Vec<StageTiming>,
    pub capacity: Option<Capacity>,
    pub runs: Vec<Measurement>,
    /// Of all clips, and then of each language if there are several.
    pub word_errors: Vec<WordErrors>,
    pub clips: Vec<ScoredClip>,
    /// These two are absent from older reports.
    #[serde(default)]
    pub task_sets: Vec<TaskSet>,
    #[serde(default)]
    pub turn_taking: Vec<TurnScore>,
    /// The parts that could not be measured, and why.
    pub failures: Vec<String>,
}

impl Results {
    pub fn of(name: String) -> Self {
        let date =
            jiff::Timestamp::now().to_string().chars().take("2000-01-01T00:00".len()).collect::<String>();
        let harness = concat!("antiphon ", env!("CARGO_PKG_VERSION")).into();
        Self { name, harness, date: date + "Z", ..Self::default() }
    }

    pub fn set_clips(&mut self, clips: Vec<ScoredClip>) {
        let languages: BTreeSet<_> = clips.iter().map(|clip| clip.language.as_str()).collect();
        let each = languages.iter().filter(|_| languages.len() > 1).map(|&language| Some(language));
        let total = |language: Option<&str>| {
            let clips =
                || clips.iter().filter(|clip| language.is_none_or(|language| clip.language == language));
            let words: usize = clips().map(|clip| clip.words).sum();
            let errors: usize = clips().map(|clip| clip.errors).sum();
            let percent = (words > 0).then(|| 100.0 * errors as f64 / words as f64);
            WordErrors { language: language.map(Into::into), clips: clips().count(), words, errors, percent }
        };
        self.word_errors = [None].into_iter().chain(each).map(total).collect();
        self.clips = clips;
    }

    /// A search for capacity overloads a server on purpose, so errors beyond that capacity are left out.
    pub fn errors(&self) -> usize {
        let most = self.capacity.as_ref().map_or(u32::MAX, |capacity| capacity.callers.max(1));
        let fair =
            self.runs.iter().filter(|run| run.calls.as_ref().is_none_or(|calls| calls.callers <= most));
        self.failures.len()
            + self.task_sets.iter().flat_map(|set| &set.tasks).filter(|task| task.error.is_some()).count()
            + fair.flat_map(Measurement::troubles).map(|troubles| troubles.error_count()).sum::<usize>()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Decoding {
    pub streams: u32,
    pub tokens_per_s: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Transcription,
    Prefill,
    Speech,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transcription => "transcription",
            Self::Prefill => "prefill",
            Self::Speech => "speech",
        }
    }

    /// Of its work, and of the rate of that.
    pub fn units(self) -> [&'static str; 2] {
        if matches!(self, Self::Prefill) { ["tokens", "tokens/s"] } else { ["s of audio", "× real time"] }
    }
}

#[derive(Serialize, Deserialize)]
pub struct StageTiming {
    pub stage: Stage,
    /// Tokens, or seconds of audio, in the best run.
    pub work: f64,
    pub best_ms: f64,
    pub median_ms: f64,
    pub per_s: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Capacity {
    /// On the p95 of first audio.
    pub limit_ms: f64,
    pub callers: u32,
    /// The fewest callers that failed, and how.
    pub too_many: Option<u32>,
    pub obstacle: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WordErrors {
    /// Absent for all clips together.
    pub language: Option<String>,
    pub clips: usize,
    pub words: usize,
    pub errors: usize,
    pub percent: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct ScoredClip {
    pub file: String,
    pub language: String,
    pub said: String,
    pub heard: String,
    pub words: usize,
    pub errors: usize,
}
