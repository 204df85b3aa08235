//! Sampling on the device: settings go in for each row, and a token comes back instead of the logits.

use crate::{Backend, BucketRows, Error, RealRows, Result, RowIndex};

/// The most tokens of one row whose logits can be adjusted.
pub const MAX_ADJUSTMENTS: usize = 1024;

/// The tokens that a row may produce, one bit each.
#[derive(Clone)]
pub struct TokenMask(Vec<u32>);

impl TokenMask {
    pub fn allows(&self, token: u32) -> bool {
        self.0.get(token as usize / 32).is_some_and(|word| word >> (token % 32) & 1 == 1)
    }

    pub fn new(vocabulary: usize, allowed: impl Fn(u32) -> bool) -> Self {
        let mut words = vec![0; vocabulary.div_ceil(32)];
        for token in (0..vocabulary as u32).filter(|&token| allowed(token)) {
            words[token as usize / 32] |= 1 << (token % 32);
        }
        Self(words)
    }

    /// From one bit for each token, starting at the lowest bit of the first word.
    pub fn from_words(words: Vec<u32>) -> Self {
        Self(words)
    }
}

/// How to choose one row's token. The steps apply in the order of the fields.
#[derive(Clone, Copy)]
pub struct SamplingParams<'a> {
    /// A token whose probability is reported, before any of the following.
    pub probe: Option<u32>,
    /// Divides the positive logits of the `adjustments` tokens, and multiplies the negative ones.
    pub repetition_penalty: f32,
    /// Distinct tokens, each with a value to add to its logit.
    pub adjustments: &'a [(u32, f32)],
    pub allowed: Option<&'a TokenMask>,
    /// 0 takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: u32,
    pub top_p: f32,
    /// The random number, in `[0, 1)`.
    pub uniform: f32,
}

impl SamplingParams<'_> {
    pub const GREEDY: Self = Self {
        probe: None,
        repetition_penalty: 1.0,
        adjustments: &[],
        allowed: None,
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        uniform: 0.0,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampled {
    pub token: u32,
    /// Among the allowed tokens, at temperature 1.
    pub log_probability: f32,
    pub probe_probability: f32,
}

/// The words that open a row of settings. Its mask follows, then its adjustments.
pub(crate) mod field {
    pub const ACTIVE: usize = 0;
    pub const PROBE: usize = 1;
    pub const REPETITION_PENALTY: usize = 2;
    pub const ADJUSTMENTS: usize = 3;
    pub const MASKED: usize = 4;
    pub const TEMPERATURE: usize = 5;
    pub const TOP_K: usize = 6;
    pub const TOP_P: usize = 7;
    pub const UNIFORM: usize = 8;
    pub const COUNT: usize = 9;
}

/// Per row: token, log-probability, probe probability.
pub(crate) const RESULT_WORDS: usize = 3;

/// Settings and results have an entry for each row and pass, in that order.
pub struct Sampler<B: Backend> {
    pub(crate) settings: B::Table,
    pub(crate) results: B::Table,
    pub(crate) chosen: RowIndex<B>,
    pub(crate) vocabulary: usize,
    pub(crate) passes: usize,
    capacity: usize,
    words: Vec<u32>,
}

impl<B: Backend> Sampler<B> {
    pub fn new(backend: &B, largest: BucketRows, vocabulary: usize) -> Result<Self> {
        Self::with_passes(backend, largest, vocabulary, 1)
    }

    /// For a step that draws several tokens for each row, one after the other, from up to `vocabulary` logits.
    pub fn with_passes(backend: &B, largest: BucketRows, vocabulary: usize, passes: usize) -> Result<Self> {
        let entries = largest.get() * passes;
        Ok(Self {
            settings: backend.table(entries * row_words(vocabulary))?,
            results: backend.table(entries * RESULT_WORDS)?,
            chosen: RowIndex::new(backend, largest)?,
            vocabulary,
            passes,
            capacity: largest.get(),
            words: Vec::new(),
        })
    }

    /// The tokens of the latest pass, which never leave the device on their way to the next.
    pub fn chosen(&self) -> &RowIndex<B> {
        &self.chosen
    }

    /// Sets every pass of the real rows, and switches off the rest of the bucket.
    pub fn stage<'a>(
        &mut self,
        backend: &B,
        row_params: impl IntoIterator<Item = SamplingParams<'a>>,
        bucket: BucketRows,
    ) -> Result<()> {
        Error::check_capacity("bucket rows", bucket.get(), self.capacity)?;
        let mut row_params = row_params.into_iter();
        for entry in 0..bucket.get() * self.passes {
            let start = entry * row_words(self.vocabulary);
            let Some(params) = row_params.next() else {
                backend.write_table(&mut self.settings, start + field::ACTIVE, &[0]);
                continue;
            };
            Error::check_capacity("adjusted tokens", params.adjustments.len(), MAX_ADJUSTMENTS)?;
            let mut header = [0; field::COUNT];
            header[field::ACTIVE] = 1;
            header[field::PROBE] = params.probe.unwrap_or(u32::MAX);
            header[field::REPETITION_PENALTY] = params.repetition_penalty.to_bits();
            header[field::ADJUSTMENTS] = params.adjustments.len() as u32;
            header[field::MASKED] = params.allowed.is_some().into();
            header[field::TEMPERATURE] = params.temperature.to_bits();
            header[field::TOP_K] = params.top_k;
            header[field::TOP_P] = params.top_p.to_bits();
            header[field::UNIFORM] = params.uniform.to_bits();
            backend.write_table(&mut self.settings, start, &header);
            if let Some(mask) = params.allowed {
                assert_eq!(mask.0.len(), self.vocabulary.div_ceil(32), "mask of another vocabulary");
                backend.write_table(&mut self.settings, start + field::COUNT, &mask.0);
            }
            self.words.clear();
            self.words.extend(params.adjustments.iter().flat_map(|&(token, add)| [token, add.to_bits()]));
            let offset = start + field::COUNT + self.vocabulary.div_ceil(32);
            backend.write_table(&mut self.settings, offset, &self.words);
        }
        Error::check_capacity("rows", bucket.get() + row_params.count().div_ceil(self.passes), bucket.get())
    }

    /// Waits for the step, and returns the real rows' tokens. One whose logits are not numbers has none, which
    /// is no reason to fail the rest.
    pub fn read_each(&mut self, backend: &B, rows: RealRows) -> Result<Vec<Option<Sampled>>> {
        self.words.resize(rows.0 * self.passes * RESULT_WORDS, 0);
        backend.read_table(&self.results, &mut self.words)?;
        let parse = |&[token, log_probability, probe]: &[u32; RESULT_WORDS]| {
            let (log_probability, probe_probability) =
                (f32::from_bits(log_probability), f32::from_bits(probe));
            (!log_probability.is_nan()).then_some(Sampled { token, log_probability, probe_probability })
        };
        Ok(self.words.as_chunks().0.iter().map(parse).collect())
    }

    /// For checks, where any row without a token is an error.
    pub fn read(&mut self, backend: &B, rows: RealRows) -> Result<Vec<Sampled>> {
        self.read_each(backend, rows)?.into_iter().collect::<Option<_>>().ok_or(Error::InvalidLogits)
    }
}

pub(crate) fn row_words(vocabulary: usize) -> usize {
    field::COUNT + vocabulary.div_ceil(32) + 2 * MAX_ADJUSTMENTS
}
