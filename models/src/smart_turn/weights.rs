//! Recovers Smart Turn's weights, by their PyTorch names, from its ONNX file, which may be quantised.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use candle_core::Tensor;

use crate::loading::onnx::{self, Node};

pub fn read(bytes: Vec<u8>, path: &Path) -> Result<HashMap<String, Tensor>> {
    let (mut tensors, nodes) = onnx::parse(bytes, path)?;
    // What each value would be called with no quantisation in between.
    let mut sources: HashMap<&str, &str> = HashMap::new();
    // Each product's matrix by its output, for as long as no bias has named it.
    let mut products: Vec<(&str, Tensor)> = Vec::new();
    for node in &nodes {
        let (Some(output), [first, second, ..]) = (node.outputs.first(), &node.inputs[..]) else { continue };
        let [first, second] = [first, second].map(|name| sources.get(&**name).copied().unwrap_or(name));
        match &*node.operation {
            "DequantizeLinear" if tensors.contains_key(first) => {
                let name = first.strip_suffix("_quantized").unwrap_or(first);
                let values =
                    dequantize(node, &tensors).with_context(|| format!("cannot dequantise {name}"))?;
                tensors.insert(name.into(), values);
                sources.insert(output, name);
            }
            "QuantizeLinear" | "DequantizeLinear" => _ = sources.insert(output, first),
            "MatMul" => {
                if let Some(matrix) = tensors.get(second) {
                    products.push((output, matrix.t()?.contiguous()?));
                }
            }
            "Add" => {
                let Some(layer) = second.strip_suffix(".bias") else { continue };
                let Some(index) = products.iter().position(|(product, _)| *product == first) else {
                    continue;
                };
                tensors.insert(format!("{layer}.weight"), products.remove(index).1);
                // The keys have no bias, so theirs is the one product of the attention that is left.
                if let Some(attention) = layer.strip_suffix(".out_proj") {
                    tensors
                        .extend(products.pop().map(|(_, keys)| (format!("{attention}.k_proj.weight"), keys)));
                }
            }
            _ => {}
        }
    }
    Ok(tensors)
}

/// `(values - zero point) * scale`, with a pair of those for the whole tensor or for each index of one axis.
fn dequantize(node: &Node, tensors: &HashMap<String, Tensor>) -> Result<Tensor> {
    let input = |index: usize| node.inputs.get(index).and_then(|name| tensors.get(name));
    let (values, scale) = input(0).zip(input(1)).context("it has no scale")?;
    let axis =
        node.attributes.iter().find(|attribute| attribute.name == "axis").map_or(1, |axis| axis.integer);
    let along_axis = |tensor: &Tensor| {
        let size = |dimension| if dimension == axis { tensor.elem_count() } else { 1 };
        tensor.reshape(Vec::from_iter((0..values.rank() as i64).map(size)))
    };
    let centred = match input(2) {
        Some(zero_point) => values.broadcast_sub(&along_axis(zero_point)?)?,
        None => values.clone(),
    };
    Ok(centred.broadcast_mul(&along_axis(scale)?)?)
}
