//! Reads the f32 weights and the nodes of an ONNX file. The graph is never run: a family uses the nodes only to
//! tell which weight is which.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use prost::Message;

pub const FLOAT: i32 = 1;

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
    #[prost(int64, repeated, tag = "8")]
    pub integers: Vec<i64>,
}

#[derive(Message)]
pub struct Initializer {
    #[prost(int64, repeated, tag = "1")]
    pub shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes, tag = "9")]
    pub data: Vec<u8>,
}

/// The weights in a file's `bytes`, by their stored names, and its nodes in order. `path` is only for errors.
pub fn parse(bytes: Vec<u8>, path: &Path) -> Result<(HashMap<String, Tensor>, Vec<Node>)> {
    let graph = Model::decode(&bytes[..]).ok().and_then(|model| model.graph);
    let graph = graph.with_context(|| format!("{} is not a whole ONNX file", path.display()))?;
    drop(bytes);
    let mut tensors = HashMap::new();
    // No weight is empty, and an empty tensor's other dimensions could ask for any amount of memory.
    let is_weight = |tensor: &Initializer| tensor.data_type == FLOAT && !tensor.shape.contains(&0);
    for Initializer { shape, name, data, .. } in graph.initializers.into_iter().filter(is_weight) {
        let shape: Vec<usize> = shape.into_iter().map(usize::try_from).collect::<Result<_, _>>()?;
        let size = shape.iter().try_fold(size_of::<f32>(), |size, &dimension| size.checked_mul(dimension));
        ensure!(size == Some(data.len()), "tensor {name} does not hold the {shape:?} values it declares");
        tensors.insert(name, Tensor::from_raw_buffer(&data, DType::F32, &shape, &Device::Cpu)?);
    }
    Ok((tensors, graph.nodes))
}
