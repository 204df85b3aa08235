//! The wire format of multimodal items and their embeddings, between a replica and a disaggregated encoder.
//!
//! Each message is a small safetensors file with the model's fingerprint in its metadata. Embeddings travel
//! unpadded, and are checked against the item that they answer before any reaches a thinker.

use std::collections::HashMap;

use antiphon_actors::encoder::{Embedding, MultimodalItem};
use anyhow::{Context, Result, bail, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::audio::AudioWindow;
use super::{AudioProcessor, EncoderSpec, ImagePatches, ImageProcessor};
use crate::disaggregated::Transport;

/// More than any message's header.
const HEADER_BYTES: usize = 4096;

pub struct SafetensorsTransport {
    /// A hash of the encoders' weights and configuration.
    fingerprint: String,
    windows: Option<AudioProcessor>,
    image_processor: ImageProcessor,
    width: usize,
    deepstack_layers: usize,
}

struct Tensor {
    name: &'static str,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    /// In bf16 where that loses nothing, as when a GPU computed the values.
    fn of_floats(name: &'static str, shape: Vec<usize>, values: &[f32]) -> Self {
        let is_bf16 = values.iter().all(|value| value.to_bits() & 0xffff == 0);
        let (dtype, dropped) = if is_bf16 { (Dtype::BF16, 2) } else { (Dtype::F32, 0) };
        let bytes = values.iter().flat_map(|value| value.to_le_bytes().into_iter().skip(dropped)).collect();
        Self { name, dtype, shape, bytes }
    }
}

fn floats(name: &str, tensor: &TensorView) -> Result<Vec<f32>> {
    let values: Vec<f32> = match tensor.dtype() {
        Dtype::F32 => tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        Dtype::BF16 => {
            tensor.data().as_chunks().0.iter().map(|&[a, b]| f32::from_le_bytes([0, 0, a, b])).collect()
        }
        other => bail!("{name} is {other:?}, and must be F32 or BF16"),
    };
    ensure!(values.iter().all(|value| value.is_finite()), "{name} holds a value that is not finite");
    Ok(values)
}

impl SafetensorsTransport {
    pub fn new(encoder_spec: &EncoderSpec, fingerprint: String) -> Self {
        let vision = &encoder_spec.vision;
        Self {
            fingerprint,
            windows: encoder_spec.audio.as_ref().map(AudioProcessor::new),
            image_processor: encoder_spec.image_processor,
            width: vision.out_hidden_size,
            deepstack_layers: vision.deepstack_visual_indexes.len(),
        }
    }

    /// The shapes of `values` and `deepstack`. Audio has no deepstack layers.
    fn shapes(&self, item: &MultimodalItem) -> [Vec<usize>; 2] {
        let layers = if item.payload.get::<ImagePatches>().is_some() { self.deepstack_layers } else { 0 };
        [vec![item.rows, self.width], vec![item.rows, layers, self.width]]
    }

    fn pack(&self, tensors: &[Tensor], counts: &[(&str, usize)]) -> Result<Vec<u8>> {
        let mut metadata = HashMap::from([("fingerprint".to_owned(), self.fingerprint.clone())]);
        metadata.extend(counts.iter().map(|(key, count)| (key.to_string(), count.to_string())));
        let views = tensors.iter().map(|Tensor { name, dtype, shape, bytes }| {
            Ok((*name, TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata))?)
    }

    fn unpack<'a>(&self, message: &'a [u8]) -> Result<(SafeTensors<'a>, HashMap<String, String>)> {
        let header_bytes = message.first_chunk().map(|&prefix| u64::from_le_bytes(prefix));
        ensure!(
            header_bytes.is_some_and(|bytes| bytes < HEADER_BYTES as u64),
            "it is not a safetensors file of this kind"
        );
        let metadata = SafeTensors::read_metadata(message)?.1.metadata().clone().unwrap_or_default();
        let theirs = metadata.get("fingerprint").context("it has no fingerprint")?;
        ensure!(
            *theirs == self.fingerprint,
            "it is from another model: its fingerprint is {theirs:.32?}, and this one's is {:?}",
            self.fingerprint
        );
        Ok((SafeTensors::deserialize(message)?, metadata))
    }
}

impl Transport for SafetensorsTransport {
    fn pack_item(&self, item: &MultimodalItem) -> Result<Vec<u8>> {
        if let Some(AudioWindow { mel, chunk_frames }) = item.payload.get() {
            let mel = Tensor::of_floats("mel", vec![mel.len()], mel);
            return self.pack(&[mel], &[("chunk_frames", *chunk_frames)]);
        }
        let ImagePatches { grid, planes, .. } = item.payload.get().context("an item of another encoder")?;
        let patches =
            Tensor { name: "patches", dtype: Dtype::U8, shape: vec![planes.len()], bytes: planes.clone() };
        self.pack(&[patches], &[("rows", grid.rows), ("columns", grid.columns)])
    }

    fn unpack_item(&self, message: &[u8]) -> Result<MultimodalItem> {
        let (tensors, metadata) = self.unpack(message)?;
        let count = |key| {
            metadata
                .get(key)
                .and_then(|count| count.parse().ok())
                .with_context(|| format!("it gives no {key}"))
        };
        match (tensors.tensor("mel"), tensors.tensor("patches")) {
            (Ok(mel), _) => {
                let windows = self.windows.as_ref().context("it is sound, and this model only sees")?;
                windows.item(floats("mel", &mel)?, count("chunk_frames")?)
            }
            (_, Ok(patches)) if patches.dtype() == Dtype::U8 => self.image_processor.item_of_patches(
                count("rows")?,
                count("columns")?,
                patches.data().to_vec(),
            ),
            _ => bail!("it has neither mel nor patches of U8"),
        }
    }

    fn max_embedding_bytes(&self, item: &MultimodalItem) -> usize {
        let values: usize = self.shapes(item).iter().map(|shape| shape.iter().product::<usize>()).sum();
        HEADER_BYTES + values * size_of::<f32>()
    }

    fn pack_embedding(&self, item: &MultimodalItem) -> Result<Vec<u8>> {
        let (embedding, [values, deepstack]) =
            (item.embedding().context("the item was not encoded")?, self.shapes(item));
        let tensors = [
            Tensor::of_floats("values", values, &embedding.values),
            Tensor::of_floats("deepstack", deepstack, &embedding.deepstack),
        ];
        self.pack(&tensors, &[])
    }

    fn unpack_embedding(&self, item: &MultimodalItem, message: &[u8]) -> Result<Embedding> {
        let ((tensors, _), [values, deepstack]) = (self.unpack(message)?, self.shapes(item));
        let read = |name, shape: Vec<usize>| {
            let tensor = tensors.tensor(name).ok().with_context(|| format!("it has no {name}"))?;
            ensure!(
                tensor.shape() == shape,
                "{name} has shape {:?}, where the piece needs {shape:?}",
                tensor.shape()
            );
            floats(name, &tensor)
        };
        Ok(Embedding { values: read("values", values)?, deepstack: read("deepstack", deepstack)? })
    }
}

#[cfg(test)]
mod tests {
    use antiphon_actors::encoder::{EncoderProcessor, Raw};
    use antiphon_config::Config;

    use super::*;
    use crate::registry::families::qwen3::omni;
    use crate::testing::{reference_path, seeded_model};

    /// With a window of audio, and an image of 2 x 3 rows.
    fn transport() -> (SafetensorsTransport, [MultimodalItem; 2]) {
        let pretrained = seeded_model(&reference_path("omni"));
        let encoder_spec =
            omni::encoder_spec(&pretrained, &Config::layered("qwen3-omni", "").unwrap()).unwrap();
        let raw = [
            Raw::Audio((0..20_000).map(|index| (index as f32).sin()).collect()),
            Raw::Image { width: 96, height: 64, rgb: (0..96 * 64 * 3).map(|index| index as u8).collect() },
        ];
        (
            SafetensorsTransport::new(&encoder_spec, "ours".into()),
            raw.map(|raw| encoder_spec.processor(4096).preprocess(&raw).unwrap().remove(0)),
        )
    }

    #[test]
    fn items_and_embeddings_arrive_bit_for_bit_in_the_narrowest_type() {
        for (step, value_bytes) in [(0.1, 4), (0.5, 2)] {
            let (transport, items) = transport();
            for item in items {
                let arrived = transport.unpack_item(&transport.pack_item(&item).unwrap()).unwrap();
                assert_eq!((arrived.fingerprint, arrived.rows), (item.fingerprint, item.rows));
                let [values, deepstack] = transport.shapes(&item).map(|shape| {
                    (0..shape.iter().product())
                        .map(|index: usize| (index % 7) as f32 * step)
                        .collect::<Vec<_>>()
                });
                let payload = (values.len() + deepstack.len()) * value_bytes;
                arrived.set_embedding(Embedding { values, deepstack });
                let message = transport.pack_embedding(&arrived).unwrap();
                assert!((payload..payload + 300).contains(&message.len()));
                assert_eq!(transport.unpack_embedding(&item, &message).ok().as_ref(), arrived.embedding());
            }
        }
    }

    #[test]
    fn embeddings_that_do_not_answer_their_item_are_refused() {
        let (ours, [_, image]) = transport();
        let theirs = SafetensorsTransport { fingerprint: "theirs".into(), ..transport().0 };
        let (rows, layers, width) = (image.rows, ours.deepstack_layers, ours.width);
        let filled = |name, shape: &[usize], value| {
            Tensor::of_floats(name, shape.into(), &vec![value; shape.iter().product()])
        };
        let (values, deepstack) =
            (|| filled("values", &[rows, width], 1.0), || filled("deepstack", &[rows, layers, width], 1.0));
        let cases = [
            (&theirs, vec![values(), deepstack()], "another model"),
            (&ours, vec![values()], "no deepstack"),
            (&ours, vec![values(), filled("deepstack", &[rows, 0, width], 1.0)], "deepstack has shape"),
            (&ours, vec![filled("values", &[8, width], 1.0), deepstack()], "values has shape [8,"),
            (&ours, vec![Tensor { dtype: Dtype::F16, ..values() }, deepstack()], "values is F16"),
            (&ours, vec![filled("values", &[rows, width], f32::NAN), deepstack()], "not finite"),
        ];
        for (sender, tensors, expected) in cases {
            let error =
                ours.unpack_embedding(&image, &sender.pack(&tensors, &[]).unwrap()).unwrap_err().to_string();
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }

    #[test]
    fn an_item_that_the_encoders_cannot_take_is_refused() {
        let (transport, [audio, _]) = transport();
        let values = audio.payload.get::<AudioWindow>().unwrap().mel.len();
        let mel = |values, chunk_frames| {
            transport.pack(
                &[Tensor::of_floats("mel", vec![values], &vec![0.0; values])],
                &[("chunk_frames", chunk_frames)],
            )
        };
        let patches = |bytes, rows, columns| {
            let patches =
                Tensor { name: "patches", dtype: Dtype::U8, shape: vec![bytes], bytes: vec![0; bytes] };
            transport.pack(&[patches], &[("rows", rows), ("columns", columns)])
        };
        assert!(
            [mel(values, 100), patches(4 * 768, 2, 2)]
                .iter()
                .flatten()
                .all(|good| transport.unpack_item(good).is_ok())
        );
        let cases = [
            (mel(0, 0), "not a window"),
            (mel(values, 0), "not a window"),
            (mel(values + 1, 100), "not a window"),
            (mel(values * 50, 100), "not a window"),
            (patches(0, 0, 0), "patches of this model"),
            (patches(6 * 768, 3, 2), "patches of this model"),
            (patches(4 * 768, 1 << 63, 2), "patches of this model"),
            (patches(80 * 80 * 768, 80, 80), "image_pixels"),
            (Ok(b"{\"not\": \"safetensors\"}".to_vec()), "not a safetensors"),
        ];
        for (message, expected) in cases {
            let error = transport.unpack_item(&message.unwrap()).err().unwrap().to_string();
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }
}
