//! Reads the weights and the nodes of an ONNX file. The graph is never run: a family uses the nodes only to
//! tell which weight is which.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use prost::Message;

pub const FLOAT: i32 = 1;
const UINT8: i32 = 2;
const INT8: i32 = 3;
const INT32: i32 = 6;

// The few fields of onnx.proto that are needed.
#[derive(Message)]
pub struct Model {
    #[prost(message, tag = "7")]
    pub graph: Option<Graph>,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Initializer>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "4")]
    pub operation: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int64, tag = "3")]
    pub integer: i64,
    #[prost(int64, repeated, tag = "8")]
    pub integers: Vec<i64>,
}

#[derive(Message)]
pub struct Initializer {
    #[prost(int64, repeated, tag = "1")]
    pub shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    /// The values are in one of these two, or else in `data`.
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub integers: Vec<i32>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes, tag = "9")]
    pub data: Vec<u8>,
}

impl Initializer {
    /// Its values, if they are of a type that weights have.
    fn values(&self) -> Option<Vec<f32>> {
        let (words, bytes) = (self.data.as_chunks().0.iter(), self.data.iter());
        Some(match self.data_type {
            FLOAT if self.data.is_empty() => self.floats.clone(),
            UINT8 | INT8 | INT32 if self.data.is_empty() => self.integers.iter().map(|&n| n as f32).collect(),
            FLOAT => words.map(|&word| f32::from_le_bytes(word)).collect(),
            INT32 => words.map(|&word| i32::from_le_bytes(word) as f32).collect(),
            UINT8 => bytes.map(|&byte| byte.into()).collect(),
            INT8 => bytes.map(|byte| byte.cast_signed().into()).collect(),
            _ => return None,
        })
    }
}

/// The weights in a file's `bytes`, in f32 and by their stored names, and its nodes in order. `path` is only for
/// errors.
pub fn parse(bytes: Vec<u8>, path: &Path) -> Result<(HashMap<String, Tensor>, Vec<Node>)> {
    let graph = Model::decode(&bytes[..]).ok().and_then(|model| model.graph);
    let graph = graph.with_context(|| format!("{} is not a whole ONNX file", path.display()))?;
    drop(bytes);
    let mut tensors = HashMap::new();
    // No weight is empty, and an empty tensor's other dimensions could ask for any amount of memory.
    for initializer in graph.initializers.into_iter().filter(|tensor| !tensor.shape.contains(&0)) {
        let Some(values) = initializer.values() else { continue };
        let Initializer { shape, name, .. } = initializer;
        let shape: Vec<usize> = shape.into_iter().map(usize::try_from).collect::<Result<_, _>>()?;
        let size = shape.iter().try_fold(1, |size: usize, &dimension| size.checked_mul(dimension));
        ensure!(size == Some(values.len()), "tensor {name} does not hold the {shape:?} values it declares");
        tensors.insert(name, Tensor::from_vec(values, shape, &Device::Cpu)?);
    }
    Ok((tensors, graph.nodes))
}
