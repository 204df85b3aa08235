//! VITS's stochastic duration predictor, run backwards: from noise to each phoneme's length.

use anyhow::Result;
use candle_core::Tensor;

use super::host_layers::{Conv, Depthwise, LayerNorm, softmax};
use super::onnx::{NEGATED_LOG_SCALE, Onnx};

/// A spline is the identity outside plus and minus this.
const SPLINE_BOUND: f32 = 5.0;
/// The least share of the range that a bin has, and the least slope at a knot.
const SPLINE_MINIMUM: f32 = 1e-3;

pub struct DurationPredictor {
    conditioner: Stack,
    /// `[speakers, channels]`
    speakers: Option<Tensor>,
    /// In the order they are undone.
    couplings: Vec<Stack>,
    shift: f32,
    scale: f32,
}

/// Residual, dilated, depth-separable convolutions between two projections.
struct Stack {
    input: Conv,
    layers: Vec<(Depthwise, LayerNorm, Conv, LayerNorm)>,
    output: Conv,
}

impl DurationPredictor {
    pub fn load(onnx: &Onnx) -> Result<Self> {
        // Flow 0 is the final scaling, even ones swap the channels, and inference skips flow 1.
        let flow = |index: usize| format!("dp.flows.{}", 2 * index + 3);
        let couplings =
            (0..onnx.count(|index| flow(index) + ".pre")).rev().map(|index| Stack::load(onnx, &flow(index)));
        let first = |name| anyhow::Ok(onnx.tensor(name)?.flatten_all()?.get(0)?.to_scalar::<f32>()?);
        Ok(Self {
            conditioner: Stack::load(onnx, "dp")?,
            speakers: onnx.by_speaker("dp.cond")?,
            couplings: couplings.collect::<Result<_>>()?,
            shift: first("dp.flows.0.m")?,
            scale: first(NEGATED_LOG_SCALE).or_else(|_| first("dp.flows.0.logs").map(|log| -log))?.exp(),
        })
    }

    /// Each phoneme's length in frames, from its hidden state and two channels of noise.
    pub fn forward(&self, hidden: &Tensor, speaker: usize, noise: [Vec<f32>; 2]) -> Result<Vec<f32>> {
        let ([mut kept, mut changed], (len, width)) = (noise, hidden.dims2()?);
        let speaker = self.speakers.as_ref().map(|speakers| speakers.get(speaker)).transpose()?;
        let condition = self.conditioner.forward(hidden, speaker.as_ref())?;
        for coupling in &self.couplings {
            std::mem::swap(&mut kept, &mut changed);
            let splines =
                coupling.forward(&Tensor::from_slice(&kept, (len, 1), hidden.device())?, Some(&condition))?;
            for (value, spline) in changed.iter_mut().zip(splines.to_vec2()?) {
                *value = invert_spline(*value, &spline, (width as f32).sqrt());
            }
        }
        // One more swap makes `changed` the first channel, which is the log of the length.
        Ok(changed.into_iter().map(|value| ((value - self.shift) * self.scale).exp()).collect())
    }
}

impl Stack {
    fn load(onnx: &Onnx, prefix: &str) -> Result<Self> {
        let name = |list: &str, index: usize| format!("{prefix}.convs.{list}.{index}");
        let layer = |index| {
            let norm = |list| LayerNorm::load(onnx, &name(list, index));
            let (depthwise, pointwise) = (name("convs_sep", index), name("convs_1x1", index));
            Ok((
                Depthwise::load(onnx, &depthwise)?,
                norm("norms_1")?,
                Conv::load(onnx, &pointwise)?,
                norm("norms_2")?,
            ))
        };
        Ok(Self {
            input: Conv::load(onnx, &format!("{prefix}.pre"))?,
            layers: (0..onnx.count(|index| name("convs_sep", index))).map(layer).collect::<Result<_>>()?,
            output: Conv::load(onnx, &format!("{prefix}.proj"))?,
        })
    }

    fn forward(&self, x: &Tensor, condition: Option<&Tensor>) -> Result<Tensor> {
        let mut x = self.input.forward(x)?;
        if let Some(condition) = condition {
            x = x.broadcast_add(condition)?;
        }
        for (depthwise, first_norm, pointwise, second_norm) in &self.layers {
            let spread = first_norm.forward(&depthwise.forward(&x)?)?.gelu_erf()?;
            x = (second_norm.forward(&pointwise.forward(&spread)?)?.gelu_erf()? + x)?;
        }
        self.output.forward(&x)
    }
}

/// Inverts a monotonic rational-quadratic spline (Durkan et al., "Neural Spline Flows") at `y`. Its parameters
/// are each bin's width, each bin's height, and the slope at each inner knot.
fn invert_spline(y: f32, parameters: &[f32], softness: f32) -> f32 {
    if y.abs() > SPLINE_BOUND {
        return y;
    }
    let bins = parameters.len().div_ceil(3);
    let knots = |raw: &[f32]| {
        let mut shares: Vec<f32> = raw.iter().map(|value| value / softness).collect();
        softmax(&mut shares);
        let mut knots = vec![-SPLINE_BOUND];
        for (bin, share) in shares.into_iter().enumerate() {
            knots.push(
                knots[bin]
                    + 2.0 * SPLINE_BOUND * (SPLINE_MINIMUM + (1.0 - SPLINE_MINIMUM * bins as f32) * share),
            );
        }
        knots
    };
    let (xs, ys) = (knots(&parameters[..bins]), knots(&parameters[bins..2 * bins]));
    let slope_at = |knot: usize| match knot % bins {
        0 => 1.0,
        inner => SPLINE_MINIMUM + parameters[2 * bins + inner - 1].exp().ln_1p(),
    };
    let bin = ys[1..bins].partition_point(|&knot| knot <= y);
    let (width, height, rise) = (xs[bin + 1] - xs[bin], ys[bin + 1] - ys[bin], y - ys[bin]);
    let (slope, start_slope) = (height / width, slope_at(bin));
    let bend = rise * (start_slope + slope_at(bin + 1) - 2.0 * slope);
    let (a, b, c) = (bend + height * (slope - start_slope), height * start_slope - bend, -slope * rise);
    xs[bin] + width * 2.0 * c / (-b - (b * b - 4.0 * a * c).max(0.0).sqrt())
}
