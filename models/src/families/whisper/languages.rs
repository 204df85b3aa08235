//! Finds where a clip changes language.
//!
//! Whisper gives a clip one language, and translates or drops whatever is in another. So each utterance has its
//! language detected alone, by a decoder that attends only to its frames. That takes no second encoding.

use std::ops::Range;

use antiphon_kernels::{PAGE_TOKENS, Sampled};

use super::slot::Pages;
use super::tokens::SpecialTokens;
use super::{FRAME_SAMPLES, FRAMES_PER_SECOND};
use crate::nn::decoder::SequenceInput;

/// A shorter utterance says too little of its language, and is judged with its neighbour.
const SHORTEST_SAMPLES: usize = 3 * FRAMES_PER_SECOND / 2 * FRAME_SAMPLES;
const SURE_PROBABILITY: f32 = 0.8;

pub struct LanguageCheck {
    /// In samples.
    utterances: Vec<Range<usize>>,
    /// The language of each of the first utterances, where it is clear.
    languages: Vec<Option<u32>>,
}

impl LanguageCheck {
    /// There is none for a clip of one utterance.
    pub fn new(samples: usize, pauses: &[usize]) -> Option<Self> {
        let mut bounds = vec![0];
        for &pause in pauses {
            if pause >= bounds[bounds.len() - 1] + SHORTEST_SAMPLES && pause + SHORTEST_SAMPLES <= samples {
                bounds.push(pause);
            }
        }
        bounds.push(samples);
        let utterances: Vec<_> = bounds.windows(2).map(|pair| pair[0]..pair[1]).collect();
        (utterances.len() > 1).then_some(Self { utterances, languages: Vec::new() })
    }

    /// A sequence for each utterance that is still to be judged, each in one of the slot's text pages.
    pub fn inputs<'a>(
        &'a self,
        special: &'a SpecialTokens,
        pages: &'a Pages,
    ) -> impl Iterator<Item = SequenceInput<'a>> {
        let waiting = self.utterances[self.languages.len()..].iter().zip(pages.text.chunks(1));
        waiting.map(|(samples, text_page)| {
            let [first, end] =
                [samples.start, samples.end].map(|sample| sample / FRAME_SAMPLES / PAGE_TOKENS);
            SequenceInput {
                tokens: std::slice::from_ref(&special.start),
                start: 0,
                pages: text_page,
                memory: Some(((end - first) * PAGE_TOKENS, &pages.own[first..end])),
                sampling: Some(special.language_sampling()),
            }
        })
    }

    /// Takes the results of the first inputs, and says whether they were the last.
    pub fn accept(&mut self, sampled: &[Sampled]) -> bool {
        let language =
            |each: &Sampled| (each.log_probability.exp() >= SURE_PROBABILITY).then_some(each.token);
        self.languages.extend(sampled.iter().map(language));
        self.languages.len() == self.utterances.len()
    }

    /// The start of the first utterance that is clearly in another language than one before it.
    pub fn change(&self) -> Option<usize> {
        let mut clear =
            self.languages.iter().zip(&self.utterances).filter(|(language, _)| language.is_some());
        let (first, _) = clear.next()?;
        clear.find(|(language, _)| *language != first).map(|(_, utterance)| utterance.start)
    }
}
