//! Safetensors checkpoints, whole or sharded, streamed to a backend a few rows at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use antiphon_kernels::{Backend, Linear, Norm, NormKind, Storage};
use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use crate::loading::source::{Source, read_json};

pub const ENTRY_FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
/// Values converted at a time: few enough to stay in cache on their way to the backend.
const BLOCK_VALUES: usize = 1 << 17;

struct Stored {
    file: Rc<File>,
    data_start: u64,
    info: TensorInfo,
}

pub struct Checkpoint<'a, B> {
    pub backend: &'a B,
    tensors: HashMap<String, Stored>,
    /// Those that came from another format.
    in_memory: HashMap<String, Tensor>,
    generator: Option<WeightGenerator>,
    renames: Renames,
}

/// Substitutions from the tensor names that a loader asks for to those on disk. They apply in order.
pub type Renames = &'static [(&'static str, &'static str)];

pub fn name_on_disk(renames: Renames, name: &str) -> String {
    renames.iter().fold(name.to_owned(), |name, (asked, stored)| name.replacen(asked, stored, 1))
}

/// Generates a range of the values of any tensor from its name and shape, in place of reading a file.
pub type WeightGenerator = fn(&str, &[usize], Range<usize>) -> Vec<f32>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bias {
    Required,
    IfStored,
}

/// The files that hold the `wanted` tensors, downloaded if need be. `folder` is within the source: it is empty, or
/// ends in a slash.
pub fn shard_files(source: &Source, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: HashMap<String, String>,
    }
    let [single, index] = ENTRY_FILES.map(|file| format!("{folder}{file}"));
    match source.any_of(&[&single, &index])? {
        (found, path) if found == single => Ok(vec![path]),
        (_, index) => {
            let shard_of = read_json::<Index>(&index)?.weight_map.into_iter();
            let shards: BTreeSet<_> =
                shard_of.filter(|(name, _)| wanted(name)).map(|(_, shard)| shard).collect();
            shards.iter().map(|shard| source.file(&format!("{folder}{shard}"))).collect()
        }
    }
}

impl<'a, B: Backend> Checkpoint<'a, B> {
    pub fn open(backend: &'a B, source: &Source) -> Result<Self> {
        Self::open_part(backend, source, "", |_| true)
    }

    pub fn of_tensors(backend: &'a B, in_memory: HashMap<String, Tensor>) -> Self {
        Self { backend, tensors: HashMap::new(), in_memory, generator: None, renames: &[] }
    }

    /// Takes the arguments of [`shard_files`]. Shards with none of the `wanted` tensors need not exist.
    pub fn open_part(
        backend: &'a B,
        source: &Source,
        folder: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        if let Source::Random(_, generator) = source {
            return Ok(Self { generator: Some(*generator), ..Self::of_tensors(backend, HashMap::new()) });
        }
        let mut checkpoint = Self::of_tensors(backend, HashMap::new());
        for path in shard_files(source, folder, &wanted)? {
            checkpoint
                .add(&path)
                .with_context(|| format!("{} is not a whole safetensors file", path.display()))?;
        }
        checkpoint.tensors.retain(|name, _| wanted(name));
        // Fail at once, and not after minutes of loading. A tied LM head that is stored anyway may never be
        // loaded.
        if let Some(memory) = backend.memory_info()? {
            let needed = checkpoint.tensors.iter().filter(|(name, _)| !name.ends_with("lm_head.weight"));
            let values: usize = needed.map(|(_, stored)| stored.info.shape.iter().product::<usize>()).sum();
            memory.require("the model's weights", values * memory.value_bytes)?;
        }
        Ok(checkpoint)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let (file, mut prefix) = (Rc::new(File::open(path)?), [0; 8]);
        (&*file).read_exact(&mut prefix)?;
        let (header_len, len) = (u64::from_le_bytes(prefix), file.metadata()?.len());
        ensure!(header_len < len, "its header is longer than it is (is it a Git LFS pointer?)");
        let header: Metadata = serde_json::from_reader(std::io::BufReader::new((&*file).take(header_len)))?;
        let data_start = 8 + header_len;
        ensure!(data_start + header.data_len() as u64 <= len, "it ends early");
        for (name, info) in header.tensors() {
            self.tensors.insert(name, Stored { file: Rc::clone(&file), data_start, info: info.clone() });
        }
        Ok(())
    }

    /// Hashes every tensor as it is stored, in the same way however they are sharded.
    pub fn digest(&self, hasher: &mut blake3::Hasher) -> Result<()> {
        for (name, Stored { file, data_start, info }) in BTreeMap::from_iter(&self.tensors) {
            let (start, end) = info.data_offsets;
            hasher.update(serde_json::to_string(&(name, info.dtype, &info.shape))?.as_bytes());
            (&**file).seek(SeekFrom::Start(data_start + start as u64))?;
            hasher.update_reader((&**file).take((end - start) as u64))?;
        }
        Ok(())
    }

    pub fn renamed(self, renames: Renames) -> Self {
        Self { renames, ..self }
    }

    pub fn has(&self, name: &str) -> bool {
        let name = name_on_disk(self.renames, name);
        self.tensors.contains_key(&name) || self.in_memory.contains_key(&name)
    }

    /// Some of a tensor's values, in f32 and in storage order.
    fn read(&self, name: &str, shape: &[usize], values: Range<usize>) -> Result<Vec<f32>> {
        let name = &name_on_disk(self.renames, name);
        if let Some(make) = self.generator {
            return Ok(make(name, shape, values));
        }
        if let Some(tensor) = self.in_memory.get(name) {
            ensure!(tensor.dims() == shape, "tensor {name} has shape {:?}, and not {shape:?}", tensor.dims());
            return Ok(tensor.flatten_all()?.narrow(0, values.start, values.len())?.to_vec1()?);
        }
        let Stored { file, data_start, info } =
            self.tensors.get(name).with_context(|| format!("the checkpoint has no tensor {name}"))?;
        ensure!(
            info.shape == shape,
            "tensor {name} has shape {:?}, where the config needs {shape:?}",
            info.shape
        );
        let dtype = DType::try_from(info.dtype)
            .ok()
            .filter(|dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16));
        let dtype = dtype.with_context(|| {
            format!("tensor {name} is {:?}: quantised checkpoints are not read", info.dtype)
        })?;
        let mut bytes = vec![0; values.len() * dtype.size_in_bytes()];
        (&**file).seek(SeekFrom::Start(
            data_start + (info.data_offsets.0 + values.start * dtype.size_in_bytes()) as u64,
        ))?;
        (&**file).read_exact(&mut bytes)?;
        Ok(Tensor::from_raw_buffer(&bytes, dtype, &[values.len()], &Device::Cpu)?
            .to_dtype(DType::F32)?
            .to_vec1()?)
    }

    /// Checks a shape before anything is allocated for it, so that a wrong config cannot ask for a huge amount.
    pub fn expect(&self, name: &str, shape: &[usize]) -> Result<()> {
        self.read(name, shape, 0..0).map(drop)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.read(name, shape, 0..shape.iter().product())
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::from_vec(self.values(name, shape)?, shape, &Device::Cpu)?)
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<B::Vector> {
        Ok(self.backend.vector(&self.values(name, &[len])?)?)
    }

    pub fn norm(&self, layer: &str, width: usize, kind: NormKind, epsilon: f32) -> Result<Norm<B>> {
        let bias =
            (kind == NormKind::Layer).then(|| self.vector(&format!("{layer}.bias"), width)).transpose()?;
        Ok(Norm { kind, gain: self.vector(&format!("{layer}.weight"), width)?, bias, epsilon })
    }

    pub fn linear(&self, layer: &str, outputs: usize, inputs: usize, storage: Storage) -> Result<Linear<B>> {
        self.fused(&[(layer, outputs)], inputs, storage, Bias::IfStored)
    }

    /// Fuses layers that share an input into one, whose outputs lie side by side.
    pub fn fused(
        &self,
        layers: &[(impl AsRef<str>, usize)],
        inputs: usize,
        storage: Storage,
        bias: Bias,
    ) -> Result<Linear<B>> {
        for (layer, outputs) in layers {
            self.expect(&format!("{}.weight", layer.as_ref()), &[*outputs, inputs])?;
        }
        let mut weight = self.backend.weight(layers.iter().map(|layer| layer.1).sum(), inputs, storage)?;
        let (mut biases, mut biased, block) =
            (Vec::new(), false, (BLOCK_VALUES / inputs).next_multiple_of(64).max(64));
        for (layer, outputs) in layers.iter().map(|(layer, outputs)| (layer.as_ref(), *outputs)) {
            for first in (0..outputs).step_by(block) {
                let values = first * inputs..outputs.min(first + block) * inputs;
                let rows = self.read(&format!("{layer}.weight"), &[outputs, inputs], values)?;
                self.backend.load_rows(&mut weight, biases.len() + first, &rows);
            }
            let name = format!("{layer}.bias");
            let has_bias = bias == Bias::Required || self.has(&name);
            biased |= has_bias;
            biases.extend(if has_bias { self.values(&name, &[outputs])? } else { vec![0.0; outputs] });
        }
        Ok(Linear { weight, bias: biased.then(|| self.backend.vector(&biases)).transpose()? })
    }
}
