//! Fits the text crate's ways of reading aloud to the Talker's contracts, for every family of talker.

use antiphon_actors::{Failure, talker};
use antiphon_config::TalkerConfig;
use antiphon_text::{Phrase, Phraser, Pronunciations, SpeechFilter};
use anyhow::{Context, Result};

pub fn pronunciations(config: &TalkerConfig) -> Result<Pronunciations> {
    Pronunciations::new(&config.pronunciations).context("talker.pronunciations")
}

/// A [`Phraser`] for a phrase talker, or a [`SpeechFilter`] for a codec talker.
pub struct Reader<T>(pub T);

impl talker::Phraser for Reader<Phraser> {
    fn check(&self, text: &str) -> Result<(), Failure> {
        self.0.filter().check_script(text).map_err(refusal)
    }

    fn push(&mut self, text: &str) -> Vec<talker::Phrase> {
        for_talker(self.0.push(text))
    }

    fn push_all(&mut self, text: &str) -> Vec<talker::Phrase> {
        for_talker(self.0.push_all(text))
    }

    fn hurry(&mut self) -> Vec<talker::Phrase> {
        for_talker(Vec::from_iter(self.0.hurry()))
    }

    fn finish(&mut self) -> Vec<talker::Phrase> {
        warn_of_silence(self.0.filter());
        for_talker(self.0.finish())
    }
}

impl talker::TextFilter for Reader<SpeechFilter> {
    fn check(&self, text: &str) -> Result<(), Failure> {
        self.0.check_script(text).map_err(refusal)
    }

    fn push(&mut self, written: Option<char>) -> String {
        if written.is_none() {
            warn_of_silence(&self.0);
        }
        self.0.sift(written)
    }
}

fn for_talker(phrases: Vec<Phrase>) -> Vec<talker::Phrase> {
    phrases.into_iter().map(|Phrase { written, spoken }| talker::Phrase { written, spoken }).collect()
}

fn refusal(error: anyhow::Error) -> Failure {
    Failure::Invalid(error.to_string())
}

/// The caller gets no error, so the log is the only sign of why words were missing.
fn warn_of_silence(filter: &SpeechFilter) {
    if let Some(script) = filter.unread_script() {
        tracing::warn!("the voice cannot read {script} script, so it left out part of a reply");
    }
}
