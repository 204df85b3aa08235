//! Silero's network exactly as published: from spectra, four convolutions, an LSTM cell and a linear head.

use std::sync::Arc;

use safetensors::SafeTensors;

use super::layers::{Conv, LSTM_WIDTH, Lstm, LstmState, read, sigmoid};
use super::spectrum::{BINS, Spectra};

pub(super) struct Weights {
    conv1: Conv<BINS, 128>,
    conv2: Conv<128, 64>,
    conv3: Conv<64, 64>,
    conv4: Conv<64, LSTM_WIDTH>,
    lstm: Lstm,
    head: Vec<f32>,
    head_bias: f32,
}

impl Weights {
    pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let file = SafeTensors::deserialize(bytes)?;
        Ok(Self {
            conv1: Conv::read(&file, "conv1")?,
            conv2: Conv::read(&file, "conv2")?,
            conv3: Conv::read(&file, "conv3")?,
            conv4: Conv::read(&file, "conv4")?,
            lstm: Lstm::read(&file, "lstm_cell")?,
            head: read(&file, "final_conv.weight", LSTM_WIDTH)?,
            head_bias: read(&file, "final_conv.bias", 1)?[0],
        })
    }
}

/// The network and what it remembers of one stream.
pub(super) struct Network {
    weights: Arc<Weights>,
    state: LstmState,
}

impl Network {
    pub(super) fn new(weights: Arc<Weights>) -> Self {
        Self { weights, state: LstmState::START }
    }

    /// Returns the probability of speech in the next frame.
    pub(super) fn step(&mut self, spectra: &Spectra) -> f32 {
        let Weights { conv1, conv2, conv3, conv4, lstm, head, head_bias } = &*self.weights;
        let features = conv1.apply::<4>(spectra);
        let features = conv2.apply::<2>(&features);
        let features = conv3.apply::<1>(&features);
        let [features] = conv4.apply(&features);
        lstm.step(&features, &mut self.state);
        let score: f32 =
            self.state.hidden.iter().zip(head).map(|(unit, weight)| unit.max(0.0) * weight).sum();
        sigmoid(score + head_bias)
    }
}
