//! From phonemes to all that the generator reads: durations, pitch, energy and the text's features.

use std::iter::repeat_n;

use antiphon_kernels::{Activation, Backend, Conv, Linear, Norm, View, Write};
use anyhow::{Result, ensure};

use super::albert::Albert;
use super::layers::{AdainBlock, Batch, EPSILON, LEAK, Lstm, Modulation};
use super::weights::{Module, Weights};
use super::{MAX_FRAMES, STYLE_WIDTH, Utterance, VOCABULARY, WIDTH};
use crate::nn::conv::matrix;
use crate::nn::packing::{packed_ranges, prefix_within};

/// The tokens of a batch, and the frames of each part of it.
pub const MAX_ROWS: usize = 1024;
/// A row's features, and then its phrase's style.
const STYLED: usize = WIDTH + STYLE_WIDTH;
/// A duration is the sum of this many sigmoids.
const DURATION_BINS: usize = 50;

pub struct Prosody {
    /// In frames, for each token.
    pub durations: Vec<usize>,
    /// `[tokens, WIDTH]`
    pub text: Vec<f32>,
    /// In hertz, twice a frame.
    pub pitch: Vec<f32>,
    /// Twice a frame.
    pub energy: Vec<f32>,
}

impl Prosody {
    pub fn frames(&self) -> usize {
        self.durations.iter().sum()
    }

    /// Each token's row, as many times as it has frames.
    pub fn by_frame<'a>(&'a self, rows: &'a [f32]) -> impl Iterator<Item = &'a [f32]> {
        let rows = rows.chunks(rows.len() / self.durations.len());
        rows.zip(&self.durations).flat_map(|(row, &frames)| repeat_n(row, frames))
    }
}

pub struct ProsodyPredictor<B: Backend> {
    albert: Albert<B>,
    duration_encoder: Vec<(Lstm<B>, Modulation<B>)>,
    /// With no gain or bias of its own.
    plain_norm: Norm<B>,
    duration_lstm: Lstm<B>,
    duration_head: Linear<B>,
    frame_lstm: Lstm<B>,
    pitch: Contour<B>,
    energy: Contour<B>,
    text_embedding: B::Weight,
    text_convs: Vec<(Conv<B>, Norm<B>)>,
    text_lstm: Lstm<B>,
    batch: Batch<B>,
    x: B::Buffer,
    gates: B::Buffer,
    states: B::Buffer,
    spares: [B::Buffer; 2],
}

struct Contour<B: Backend> {
    blocks: [AdainBlock<B>; 3],
    head: Linear<B>,
}

impl<B: Backend> Contour<B> {
    const NARROW: usize = WIDTH / 2;

    fn load(b: &B, weights: &Weights, name: &str) -> Result<Self> {
        let predictor = Module::new("/encoder", "encoder.predictor");
        let block = |index, widths| {
            AdainBlock::load(b, weights, &predictor.child(&format!("{name}.{index}")), widths, index == 1)
        };
        Ok(Self {
            blocks: [block(0, [WIDTH; 2])?, block(1, [WIDTH, Self::NARROW])?, block(2, [Self::NARROW; 2])?],
            head: weights.conv(&predictor.child(&format!("{name}_proj")), [1, Self::NARROW, 1])?.linear(b)?,
        })
    }

    fn forward(
        &self,
        b: &B,
        batch: &mut Batch<B>,
        x: &B::Buffer,
        spares: &mut [B::Buffer; 2],
        [one, other]: [&mut B::Buffer; 2],
    ) -> Result<Vec<f32>> {
        self.blocks[0].forward(b, batch, x, spares, one, WIDTH)?;
        self.blocks[1].forward(b, batch, one, spares, other, Self::NARROW)?;
        self.blocks[2].forward(b, batch, other, spares, one, Self::NARROW)?;
        let rows = batch.rows();
        let (x, out) = (View::new(&*one, rows, Self::NARROW), View::new(&mut *other, rows, 1));
        b.linear(x, &self.head, Activation::None, Write::Replace, out);
        read(b, other, rows)
    }
}

impl<B: Backend> ProsodyPredictor<B> {
    pub fn load(b: &B, weights: &Weights, max_batch: usize) -> Result<Self> {
        let predictor = Module::new("/encoder/predictor", "encoder.predictor");
        let encoder_layer = |index: usize| predictor.child("text_encoder").child(&format!("lstms.{index}"));
        let styled_lstm = |index: usize| {
            let lstm = Lstm::load(b, weights, &encoder_layer(2 * index).nodes, STYLED)?;
            Ok((lstm, Modulation::load(b, weights, &encoder_layer(2 * index + 1), WIDTH)?))
        };
        let text_conv = |index| {
            let part =
                |part| Module::new(&format!("/encoder/text_encoder/cnn.{index}/cnn.{index}.{part}"), "");
            let conv = weights.conv(&part(0), [WIDTH, WIDTH, 5])?.centred(b, 1)?;
            Ok((conv, weights.layer_norm(b, &part(1), WIDTH, EPSILON)?))
        };
        let duration_head = predictor.child("duration_proj").child("linear_layer");
        let text_embedding = weights.tensor("encoder.text_encoder.embedding.weight", &[VOCABULARY, WIDTH])?;
        let buffer = || b.buffer(MAX_ROWS * Lstm::<B>::GATES);
        Ok(Self {
            albert: Albert::load(b, weights, max_batch, MAX_ROWS)?,
            duration_encoder: (0..3).map(styled_lstm).collect::<Result<_>>()?,
            plain_norm: weights.layer_norm(b, &encoder_layer(1), WIDTH, EPSILON)?,
            duration_lstm: Lstm::load(b, weights, "/encoder/predictor/lstm", STYLED)?,
            duration_head: weights.linear(b, &duration_head, DURATION_BINS, WIDTH)?,
            frame_lstm: Lstm::load(b, weights, "/encoder/shared", STYLED)?,
            pitch: Contour::load(b, weights, "F0")?,
            energy: Contour::load(b, weights, "N")?,
            text_embedding: matrix(b, &text_embedding, None)?.weight,
            text_convs: (0..3).map(text_conv).collect::<Result<_>>()?,
            text_lstm: Lstm::load(b, weights, "/encoder/text_encoder/lstm", WIDTH)?,
            batch: Batch::new(b, max_batch, MAX_ROWS)?,
            x: buffer()?,
            gates: buffer()?,
            states: buffer()?,
            spares: [buffer()?, buffer()?],
        })
    }

    /// The utterances may have [`MAX_ROWS`] ids in all.
    pub fn predict(&mut self, b: &B, utterances: &[&Utterance]) -> Result<Vec<Prosody>> {
        let ids: Vec<&[u32]> = utterances.iter().map(|utterance| &*utterance.ids).collect();
        self.batch.stage(b, ids.iter().map(|ids| ids.len()))?;
        self.batch.set_styles(b, utterances.iter().map(|utterance| &utterance.style.prosodic));
        let (text, (encoded, logits)) = (self.encode_text(b, &ids)?, self.encode_durations(b, &ids)?);

        let (mut prosodies, mut features) = (Vec::new(), Vec::new());
        for (rows, utterance) in packed_ranges(ids.iter().map(|ids| ids.len())).zip(utterances) {
            let own = |width: usize| rows.start * width..rows.end * width;
            let durations = durations(&logits[own(DURATION_BINS)], utterance.speed)?;
            prosodies.push(Prosody {
                durations,
                text: text[own(WIDTH)].into(),
                pitch: Vec::new(),
                energy: Vec::new(),
            });
            features.push(&encoded[own(STYLED)]);
        }
        let mut first = 0;
        while first < prosodies.len() {
            let part = first..first + prefix_within(prosodies[first..].iter().map(Prosody::frames), MAX_ROWS);
            first = part.end;
            self.batch
                .set_styles(b, utterances[part.clone()].iter().map(|utterance| &utterance.style.prosodic));
            self.add_contours(b, &features[part.clone()], &mut prosodies[part])?;
        }
        Ok(prosodies)
    }

    fn encode_text(&mut self, b: &B, ids: &[&[u32]]) -> Result<Vec<f32>> {
        let Self { batch, x, gates, states, .. } = self;
        let (rows, mut leak) = (batch.rows(), 1.0);
        batch.stage_index(b, ids.concat().into_iter().map(|id| id as usize))?;
        b.embed(&self.text_embedding, batch.index(), Write::Replace, View::new(x, rows, WIDTH));
        for (conv, norm) in &self.text_convs {
            batch.convolve(b, View::new(x, rows, WIDTH), conv, leak, View::new(states, rows, WIDTH));
            b.norm(View::new(states, rows, WIDTH), norm, View::new(x, rows, WIDTH));
            leak = LEAK;
        }
        self.text_lstm.forward(b, batch, View::new(x, rows, WIDTH), leak, gates, states);
        read(b, states, rows * WIDTH)
    }

    /// Each token's styled features, and the logits of its duration.
    fn encode_durations(&mut self, b: &B, ids: &[&[u32]]) -> Result<(Vec<f32>, Vec<f32>)> {
        let Self { batch, x, gates, states, .. } = self;
        let rows = batch.rows();
        self.albert.forward(b, batch, ids, View::new(&mut *x, rows, STYLED).columns(0..WIDTH))?;
        batch.stage_index(b, ids.iter().enumerate().flat_map(|(phrase, ids)| repeat_n(phrase, ids.len())))?;
        let styles = View::new(&mut *x, rows, STYLED).columns(WIDTH..STYLED);
        b.gather(batch.styles(), batch.index(), Write::Replace, styles);
        for (lstm, modulation) in &self.duration_encoder {
            lstm.forward(b, batch, View::new(x, rows, STYLED), 1.0, gates, states);
            b.norm(View::new(states, rows, WIDTH), &self.plain_norm, View::new(gates, rows, WIDTH));
            let out = View::new(&mut *x, rows, STYLED).columns(0..WIDTH);
            modulation.forward(b, batch, View::new(gates, rows, WIDTH), out);
        }
        self.duration_lstm.forward(b, batch, View::new(x, rows, STYLED), 1.0, gates, states);
        let logits = View::new(&mut *gates, rows, DURATION_BINS);
        b.linear(
            View::new(states, rows, WIDTH),
            &self.duration_head,
            Activation::None,
            Write::Replace,
            logits,
        );
        Ok((read(b, x, rows * STYLED)?, read(b, gates, rows * DURATION_BINS)?))
    }

    fn add_contours(&mut self, b: &B, features: &[&[f32]], prosodies: &mut [Prosody]) -> Result<()> {
        let Self { batch, x, gates, states, spares, .. } = self;
        let rows = prosodies.iter().zip(features).flat_map(|(prosody, features)| prosody.by_frame(features));
        b.write(x, &rows.collect::<Vec<_>>().concat());
        let frames = || prosodies.iter().map(Prosody::frames);
        batch.stage(b, frames())?;
        self.frame_lstm.forward(b, batch, View::new(x, batch.rows(), STYLED), 1.0, gates, states);
        let pitch = self.pitch.forward(b, batch, states, spares, [x, gates])?;
        batch.stage(b, frames())?;
        let energy = self.energy.forward(b, batch, states, spares, [x, gates])?;
        let steps: Vec<_> = packed_ranges(frames().map(|frames| 2 * frames)).collect();
        for (prosody, steps) in prosodies.iter_mut().zip(steps) {
            (prosody.pitch, prosody.energy) = (pitch[steps.clone()].into(), energy[steps].into());
        }
        Ok(())
    }
}

pub fn read<B: Backend>(b: &B, buffer: &B::Buffer, len: usize) -> Result<Vec<f32>> {
    let mut values = vec![0.0; len];
    b.read(buffer, &mut values)?;
    Ok(values)
}

/// A phrase that would outlast [`MAX_FRAMES`] is said faster, so that none of it is lost.
pub(super) fn durations(logits: &[f32], speed: f32) -> Result<Vec<usize>> {
    let natural = |bins: &[f32]| bins.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).sum::<f32>();
    let lengths: Vec<f32> = logits.chunks(DURATION_BINS).map(natural).collect();
    ensure!(lengths.iter().all(|length| length.is_finite()), "Kokoro's durations are not numbers");
    let mut speed = speed;
    loop {
        let frames = lengths.iter().map(|length| ((length / speed).round_ties_even() as usize).max(1));
        if frames.clone().sum::<usize>() <= MAX_FRAMES {
            return Ok(frames.collect());
        }
        speed *= 1.05;
    }
}
