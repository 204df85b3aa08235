//! The network's layers, as plain loops over fixed sizes that the compiler vectorises.

use std::array;

use antiphon_kernels::cpu::Isa;
use anyhow::{Context, ensure};
use safetensors::{Dtype, SafeTensors};

/// Reads a tensor of `len` values in storage order.
pub(super) fn read(file: &SafeTensors, name: &str, len: usize) -> anyhow::Result<Vec<f32>> {
    let tensor = file.tensor(name).with_context(|| format!("no tensor {name}"))?;
    let values: Vec<f32> =
        tensor.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    ensure!(tensor.dtype() == Dtype::F32 && values.len() == len, "{name} is not {len} f32 values");
    Ok(values)
}

pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}

/// How many outputs are summed at once, in registers.
const TILE: usize = 64;

/// Weights as `[OUT / TILE][IN][TILE]`. A product is then a sum of scaled rows, which vectorises without reordering
/// any addition and can skip the many inputs that ReLU has zeroed.
struct Matrix<const IN: usize, const OUT: usize> {
    tiles: Vec<[[f32; TILE]; IN]>,
    isa: Isa,
}

impl<const IN: usize, const OUT: usize> Matrix<IN, OUT> {
    /// `weight` takes an output and an input index.
    fn from_fn(weight: impl Fn(usize, usize) -> f32) -> Self {
        const { assert!(OUT.is_multiple_of(TILE)) };
        let tile =
            |tile| array::from_fn(|input| array::from_fn(|column| weight(tile * TILE + column, input)));
        Self { tiles: (0..OUT / TILE).map(tile).collect(), isa: Isa::fastest() }
    }

    fn add_product(&self, input: &[f32; IN], sums: &mut [f32; OUT]) {
        // Listed with no branch, since the zeros cannot be predicted.
        let (mut nonzero, mut count) = ([0; IN], 0);
        for (index, &scale) in input.iter().enumerate() {
            nonzero[count] = index;
            count += usize::from(scale != 0.0);
        }
        self.isa.vectorize(
            #[inline(always)]
            || {
                for (rows, sums) in self.tiles.iter().zip(sums.as_chunks_mut::<TILE>().0) {
                    let mut tile = *sums;
                    for &index in &nonzero[..count] {
                        for (sum, weight) in tile.iter_mut().zip(&rows[index]) {
                            *sum += input[index] * weight;
                        }
                    }
                    *sums = tile;
                }
            },
        );
    }
}

/// A convolution over time with three taps and one step of zero padding, followed by ReLU.
pub(super) struct Conv<const IN: usize, const OUT: usize> {
    taps: [Matrix<IN, OUT>; 3],
    bias: [f32; OUT],
}

impl<const IN: usize, const OUT: usize> Conv<IN, OUT> {
    pub(super) fn read(file: &SafeTensors, name: &str) -> anyhow::Result<Self> {
        let weight = read(file, &format!("{name}.weight"), OUT * IN * 3)?; // [OUT, IN, tap]
        let bias = read(file, &format!("{name}.bias"), OUT)?;
        Ok(Self {
            taps: array::from_fn(|tap| {
                Matrix::from_fn(|output, input| weight[(output * IN + input) * 3 + tap])
            }),
            bias: array::from_fn(|output| bias[output]),
        })
    }

    /// The stride is the ratio of the input's steps to the output's.
    pub(super) fn apply<const STEPS: usize>(&self, input: &[[f32; IN]]) -> [[f32; OUT]; STEPS] {
        let stride = input.len() / STEPS;
        array::from_fn(|step| {
            let mut sums = self.bias;
            for (tap, matrix) in self.taps.iter().enumerate() {
                if let Some(column) = (step * stride + tap).checked_sub(1).and_then(|at| input.get(at)) {
                    matrix.add_product(column, &mut sums);
                }
            }
            sums.map(|sum| sum.max(0.0))
        })
    }
}

pub(super) const LSTM_WIDTH: usize = 128;
/// The input, forget, candidate and output gates, side by side.
const GATES: usize = 4 * LSTM_WIDTH;

pub(super) struct Lstm {
    from_input: Matrix<LSTM_WIDTH, GATES>,
    from_hidden: Matrix<LSTM_WIDTH, GATES>,
    bias: [f32; GATES],
}

pub(super) struct LstmState {
    pub(super) hidden: [f32; LSTM_WIDTH],
    cell: [f32; LSTM_WIDTH],
}

impl LstmState {
    pub(super) const START: Self = Self { hidden: [0.0; _], cell: [0.0; _] };
}

impl Lstm {
    pub(super) fn read(file: &SafeTensors, name: &str) -> anyhow::Result<Self> {
        let matrix = |side: &str| -> anyhow::Result<_> {
            let weight = read(file, &format!("{name}.weight_{side}"), GATES * LSTM_WIDTH)?;
            Ok(Matrix::from_fn(|gate, input| weight[gate * LSTM_WIDTH + input]))
        };
        let input_bias = read(file, &format!("{name}.bias_ih"), GATES)?;
        let hidden_bias = read(file, &format!("{name}.bias_hh"), GATES)?;
        let bias = array::from_fn(|gate| input_bias[gate] + hidden_bias[gate]);
        Ok(Self { from_input: matrix("ih")?, from_hidden: matrix("hh")?, bias })
    }

    pub(super) fn step(&self, input: &[f32; LSTM_WIDTH], state: &mut LstmState) {
        let mut gates = self.bias;
        self.from_input.add_product(input, &mut gates);
        self.from_hidden.add_product(&state.hidden, &mut gates);
        for (unit, (cell, hidden)) in state.cell.iter_mut().zip(&mut state.hidden).enumerate() {
            let [admit, keep, candidate, emit] = array::from_fn(|gate| gates[gate * LSTM_WIDTH + unit]);
            *cell = sigmoid(keep) * *cell + sigmoid(admit) * tanh(candidate);
            *hidden = sigmoid(emit) * tanh(*cell);
        }
    }
}
