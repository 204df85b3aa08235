//! A voice's weights, read out of its ONNX file under their PyTorch names. The graph itself is never run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::Tensor;

use crate::loading::onnx::{self, Node};
use crate::nn::conv::ConvWeights;

/// The name given to the duration predictor's last scale, which the exporter stores negated and unnamed.
pub const NEGATED_LOG_SCALE: &str = "dp.flows.0.negated_logs";
/// `[speakers, channels]`, in a model that has several.
const SPEAKERS: &str = "emb_g.weight";

#[derive(Clone, Copy)]
pub struct Geometry {
    pub dilation: usize,
    pub stride: usize,
    pub padding: usize,
}

pub struct Onnx {
    tensors: HashMap<String, Tensor>,
    /// By layer name.
    convolutions: HashMap<String, Geometry>,
}

impl Onnx {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(bytes, path)
    }

    fn parse(bytes: Vec<u8>, path: &Path) -> Result<Self> {
        let (tensors, nodes) = onnx::parse(bytes, path)?;
        let mut onnx = Self { tensors, convolutions: HashMap::new() };
        nodes.iter().for_each(|node| onnx.learn_from(node));
        Ok(onnx)
    }

    /// The exporter renames what it folds, and merges equal tensors. The nodes that use them tell what they were.
    fn learn_from(&mut self, node: &Node) {
        let (stored, name) = match (&*node.operation, &node.inputs[..], &node.outputs[..]) {
            ("Identity", [input], [output]) => (input, output.clone()),
            ("Exp", [input], _) => (input, NEGATED_LOG_SCALE.to_owned()),
            ("Gather", [table, ids], _) if ids == "input" => (table, "enc_p.emb.weight".to_owned()),
            ("Gather", [table, ids], _) if ids == "sid" => (table, SPEAKERS.to_owned()),
            ("Conv" | "ConvTranspose", [_, weight, rest @ ..], _) => {
                let named_by_bias = rest.first().and_then(|bias| bias.strip_suffix(".bias"));
                let Some(layer) = named_by_bias.or(weight.strip_suffix(".weight")) else { return };
                let attribute = |name: &str, default| {
                    let first = node
                        .attributes
                        .iter()
                        .find(|attribute| attribute.name == name)
                        .and_then(|found| found.integers.first());
                    first
                        .and_then(|&value| u8::try_from(value).ok())
                        .map_or(default, usize::from)
                        .max(default)
                };
                let geometry = Geometry {
                    dilation: attribute("dilations", 1),
                    stride: attribute("strides", 1),
                    padding: attribute("pads", 0),
                };
                self.convolutions.insert(layer.to_owned(), geometry);
                (weight, format!("{layer}.weight"))
            }
            _ => return,
        };
        if let Some(tensor) = self.tensors.get(stored).cloned() {
            self.tensors.insert(name, tensor);
        }
    }

    pub fn has(&self, layer: &str) -> bool {
        self.convolutions.contains_key(layer)
    }

    /// How many layers `name(0)`, `name(1)` and so on there are.
    pub fn count(&self, name: impl Fn(usize) -> String) -> usize {
        (0..).take_while(|&index| self.has(&name(index))).count()
    }

    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.tensors.get(name).cloned().with_context(|| format!("the voice has no tensor {name}"))
    }

    pub fn geometry(&self, layer: &str) -> Result<Geometry> {
        self.convolutions.get(layer).copied().with_context(|| format!("the voice has no convolution {layer}"))
    }

    pub fn speakers(&self) -> usize {
        self.tensors.get(SPEAKERS).and_then(|table| table.dim(0).ok()).unwrap_or(1)
    }

    /// What `layer` makes of each speaker's embedding, `[speakers, outputs]`, if the model has several.
    pub fn by_speaker(&self, layer: &str) -> Result<Option<Tensor>> {
        let Some(table) = self.tensors.get(SPEAKERS) else { return Ok(None) };
        let weighted = table.matmul(&self.filter(layer)?.matrix()?.t()?)?;
        Ok(Some(weighted.broadcast_add(&self.tensor(&format!("{layer}.bias"))?)?))
    }

    pub fn filter(&self, layer: &str) -> Result<ConvWeights> {
        let (dilation, weight) = (self.geometry(layer)?.dilation, self.tensor(&format!("{layer}.weight"))?);
        Ok(ConvWeights { weight, bias: self.tensor(&format!("{layer}.bias")).ok(), dilation })
    }
}

#[cfg(test)]
mod tests {
    use antiphon_fuzz::{fuzz, mutate_bytes};
    use prost::Message;

    use super::*;
    use crate::loading::onnx::{Attribute, FLOAT, Graph, Initializer, Model};

    /// Speakers and one convolution, with tensors of these shapes.
    fn file(shapes: [&[i64]; 3]) -> Vec<u8> {
        let tensor = |(name, shape): (&str, &[i64])| {
            let values = if shape.contains(&0) { 0 } else { shape.iter().product::<i64>() as usize };
            Initializer {
                shape: shape.into(),
                data_type: FLOAT,
                name: name.into(),
                data: vec![0; 4 * values],
                ..Initializer::default()
            }
        };
        let node = |operation: &str, inputs: &[&str]| Node {
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            outputs: vec!["out".into()],
            operation: operation.into(),
            attributes: ["dilations", "strides", "pads"]
                .map(|name| Attribute { name: name.into(), integers: vec![2], ..Attribute::default() })
                .into(),
        };
        let nodes = vec![
            node("Gather", &["t", "sid"]),
            node("Conv", &["x", "w", "c.bias"]),
            node("Identity", &["w"]),
            node("Exp", &["t"]),
        ];
        let initializers = ["t", "w", "c.bias"].into_iter().zip(shapes).map(tensor).collect();
        Model { graph: Some(Graph { nodes, initializers }) }.encode_to_vec()
    }

    fn use_all_of(file: &[u8]) -> Result<String> {
        let onnx = Onnx::parse(file.to_vec(), Path::new("voice"))?;
        let (speakers, layers) = (onnx.speakers(), onnx.convolutions.len());
        assert!(onnx.convolutions.values().all(|geometry| geometry.dilation > 0 && geometry.stride > 0));
        let biases =
            onnx.by_speaker("c")?.map(|biases| biases.flatten_all()?.to_vec1::<f32>()).transpose()?;
        Ok("x".repeat(speakers.min(9) + layers) + &"y".repeat(biases.unwrap_or_default().len().min(9)))
    }

    #[test]
    fn an_empty_table_of_a_trillion_speakers_allocates_nothing() {
        assert_eq!(use_all_of(&file([&[1 << 40, 0], &[1, 0, 1], &[1]])).unwrap(), "xx");
    }

    #[test]
    fn fuzz_onnx_files() {
        let huge = 1 << 40;
        let shapes: [[&[i64]; 3]; 4] = [
            [&[2, 1], &[3, 1, 1], &[3]],
            [&[1, 2], &[1, 2, 1], &[1]],
            [&[huge, 0], &[1, 0, 1], &[1]],
            [&[0, huge, huge], &[], &[0]],
        ];
        fuzz("onnx", 5000, shapes.map(file).into(), mutate_bytes, |file| {
            use_all_of(file).unwrap_or_else(|error| error.to_string().chars().take(40).collect())
        });
    }
}
