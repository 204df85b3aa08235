//! Finds Kokoro's weights in its ONNX file. The export gave many of them generated names, so those are found through
//! the node that reads them, which is named after the module.

use std::collections::HashMap;
use std::path::Path;

use antiphon_kernels::{Backend, Linear, Norm, NormKind};
use anyhow::{Context, Result, ensure};
use candle_core::Tensor;

use crate::loading::onnx::{Node, parse};
use crate::nn::conv::{ConvWeights, matrix};

pub struct Weights {
    tensors: HashMap<String, Tensor>,
    /// By the name of their first output.
    nodes: HashMap<String, Node>,
}

/// A module's two names: that of its nodes, and that of its parameters.
#[derive(Clone)]
pub struct Module {
    pub nodes: String,
    pub parameters: String,
}

impl Module {
    pub fn new(nodes: &str, parameters: &str) -> Self {
        Self { nodes: nodes.into(), parameters: parameters.into() }
    }

    pub fn child(&self, name: &str) -> Self {
        Self { nodes: format!("{}/{name}", self.nodes), parameters: format!("{}.{name}", self.parameters) }
    }
}

impl Weights {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (tensors, nodes) = parse(bytes, path)?;
        let nodes =
            nodes.into_iter().filter_map(|node| Some((node.outputs.first()?.clone(), node))).collect();
        Ok(Self { tensors, nodes })
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.tensors.get(name).with_context(|| not_kokoro(name))?;
        ensure!(
            tensor.dims() == shape,
            "{name} has the shape {:?}, and Kokoro-82M's has {shape:?}",
            tensor.dims()
        );
        Ok(tensor.clone())
    }

    pub fn parameter(&self, module: &Module, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.tensor(&format!("{}.{name}", module.parameters), shape)
    }

    fn node(&self, module: &Module, operation: &str) -> Result<&Node> {
        let name = format!("{}/{operation}_output_0", module.nodes);
        self.nodes.get(&name).with_context(|| not_kokoro(&name))
    }

    /// An input of the module's node for `operation`.
    pub fn input(&self, module: &Module, operation: &str, index: usize, shape: &[usize]) -> Result<Tensor> {
        let name = self.node(module, operation)?.inputs.get(index);
        self.tensor(name.with_context(|| not_kokoro(&module.nodes))?, shape)
    }

    /// `shape` is `[outputs, inputs, taps]`.
    pub fn conv(&self, module: &Module, shape: [usize; 3]) -> Result<ConvWeights> {
        let has_bias = self.node(module, "Conv")?.inputs.len() > 2;
        let bias = has_bias.then(|| self.input(module, "Conv", 2, &shape[..1])).transpose()?;
        Ok(ConvWeights { weight: self.input(module, "Conv", 1, &shape)?, bias, dilation: 1 })
    }

    /// `shape` is `[inputs, outputs of a group, taps]`.
    pub fn transposed_conv(&self, module: &Module, shape: [usize; 3], outputs: usize) -> Result<ConvWeights> {
        let input = |index, shape: &[usize]| self.input(module, "ConvTranspose", index, shape);
        Ok(ConvWeights { weight: input(1, &shape)?, bias: Some(input(2, &[outputs])?), dilation: 1 })
    }

    /// The weight, `[outputs, inputs]`, and the bias.
    pub fn dense(&self, module: &Module, outputs: usize, inputs: usize) -> Result<[Tensor; 2]> {
        let weight = self.input(module, "MatMul", 1, &[inputs, outputs])?.t()?;
        Ok([weight, self.parameter(module, "bias", &[outputs])?])
    }

    pub fn linear<B: Backend>(
        &self,
        b: &B,
        module: &Module,
        outputs: usize,
        inputs: usize,
    ) -> Result<Linear<B>> {
        let [weight, bias] = self.dense(module, outputs, inputs)?;
        matrix(b, &weight, Some(&bias))
    }

    pub fn layer_norm<B: Backend>(
        &self,
        b: &B,
        module: &Module,
        width: usize,
        epsilon: f32,
    ) -> Result<Norm<B>> {
        let vector = |index| {
            anyhow::Ok(b.vector(&self.input(module, "LayerNormalization", index, &[width])?.to_vec1()?)?)
        };
        Ok(Norm { kind: NormKind::Layer, gain: vector(1)?, bias: Some(vector(2)?), epsilon })
    }
}

fn not_kokoro(name: &str) -> String {
    format!("onnx/model.onnx has no {name}, so it is not onnx-community's f32 export of Kokoro-82M")
}
