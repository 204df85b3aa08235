//! A checkpoint's tensors by name, on their way to a backend in the type that they are stored in.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::rc::Rc;

use antiphon_kernels::{
    Backend, Dtype, Linear, Norm, NormKind, Periodic, Precision, Quantization, Scales, Storage, StoredMatrix,
};
use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};
use safetensors::Dtype as FileType;

use crate::loading::scheme::Scheme;
use crate::loading::shards::{StoredTensor, list_tensors};
use crate::loading::source::Source;

pub struct Checkpoint<'a, B> {
    pub backend: &'a B,
    tensors: Rc<Tensors>,
    renames: Renames,
}

#[derive(Default)]
struct Tensors {
    stored: HashMap<String, StoredTensor>,
    /// Those that came from another format.
    in_memory: HashMap<String, Tensor>,
    generator: Option<WeightGenerator>,
    scheme: Scheme,
}

/// Substitutions from the tensor names that a loader asks for to those on disk. They apply in order.
pub type Renames = &'static [(&'static str, &'static str)];

pub fn name_on_disk(renames: Renames, name: &str) -> String {
    renames.iter().fold(name.to_owned(), |name, (asked, stored)| name.replacen(asked, stored, 1))
}

/// Describes the values of any tensor by its name and shape, in place of a file.
pub type WeightGenerator = fn(&str, &[usize]) -> Periodic;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bias {
    Required,
    IfStored,
}

impl Tensors {
    /// A weight's codes, if it is quantised. Packed ones go by another name.
    fn codes(&self, name: &str) -> Option<(Quantization, &StoredTensor)> {
        let packed = self.stored.get(&format!("{name}_packed")).map(|codes| (Quantization::Int4, codes));
        let fp8 = self.stored.get(name).filter(|codes| codes.info.dtype == FileType::F8_E4M3);
        packed.or(fp8.map(|codes| (Quantization::Fp8, codes)))
    }

    /// With a row for each index of its first dimension.
    fn matrix(&self, name: &str, shape: &[usize]) -> Result<StoredMatrix<'_>> {
        let flat = match shape {
            [rows, rest @ ..] if !rest.is_empty() => [*rows, rest.iter().product()],
            _ => [1, shape.iter().product()],
        };
        if let Some(generate) = self.generator {
            return Ok(StoredMatrix::periodic(flat, generate(name, shape)));
        }
        if let Some(tensor) = self.in_memory.get(name) {
            ensure!(tensor.dims() == shape, "tensor {name} has shape {:?}, and not {shape:?}", tensor.dims());
            return Ok(StoredMatrix::of_f32(tensor.flatten_all()?.to_vec1()?, flat[1]));
        }
        let (dtype, tensor) = match self.codes(name) {
            Some((format, codes)) => (Dtype::Quantized(format), codes),
            None => {
                let tensor =
                    self.stored.get(name).with_context(|| format!("the checkpoint has no tensor {name}"))?;
                match tensor.info.dtype {
                    FileType::F32 => (Dtype::F32, tensor),
                    FileType::F16 => (Dtype::F16, tensor),
                    FileType::BF16 => (Dtype::Bf16, tensor),
                    other => bail!("tensor {name} is {other:?}, which is not read"),
                }
            }
        };
        let is_packed = dtype == Dtype::Quantized(Quantization::Int4);
        let (actual, needed) =
            (&tensor.info.shape, if is_packed { &[flat[0], flat[1].div_ceil(8)] } else { shape });
        ensure!(actual == needed, "tensor {name} has shape {actual:?}, where the config needs {needed:?}");
        ensure!(
            !is_packed || tensor.info.dtype == FileType::I32,
            "tensor {name}_packed is not INT4 in 32-bit words"
        );
        let scales = match dtype {
            Dtype::Quantized(format) => Some(self.scales(name, format, flat)?),
            Dtype::F32 | Dtype::F16 | Dtype::Bf16 => None,
        };
        Ok(StoredMatrix::new(flat, dtype, scales, |offset, out| tensor.reader(offset)?.read_exact(out)))
    }

    fn scales(&self, weight: &str, format: Quantization, shape: [usize; 2]) -> Result<Scales> {
        let names = ["scale", "scale_inv"].map(|suffix| format!("{weight}_{suffix}"));
        let found = names.iter().find_map(|name| self.stored.get_key_value(name));
        let (name, tensor) =
            found.with_context(|| format!("tensor {weight} is {format}, and has no scales"))?;
        let stored = &tensor.info.shape;
        let block = self.scheme.block(format, shape, stored).with_context(|| {
            format!("tensor {name} has shape {stored:?}, which no quantization_config in config.json gives to {shape:?} in {format}")
        })?;
        let mut values = self.matrix(name, stored)?.to_f32()?;
        // Despite the name, Qwen's multiply. Some other publishers' divide, and as factors would give weights above 448.
        if name.ends_with("_inv") && 2 * values.iter().filter(|&&scale| scale > 1.0).count() > values.len() {
            values.iter_mut().for_each(|scale| *scale = scale.recip());
        }
        Ok(Scales { values: values.into(), block })
    }

    /// The least memory that they could take on a GPU. A tied LM head that is stored anyway may never be loaded.
    fn least_bytes(&self, precision: Precision, value_bytes: usize) -> usize {
        let bytes = |(name, tensor): (&String, &StoredTensor)| {
            let (info, in_a_block) = (&tensor.info, name.contains(".layers."));
            let (storage, packing) = match info.dtype {
                FileType::I32 => (Storage::Quantized(Quantization::Int4), 8),
                FileType::F8_E4M3 => (Storage::Quantized(Quantization::Fp8), 1),
                _ => (if in_a_block { Storage::Quantizable } else { Storage::Compact }, 1),
            };
            let values = packing * info.shape.iter().product::<usize>();
            precision
                .quantization(storage, values)
                .map_or(values * value_bytes, |format| format.bytes(values))
        };
        let is_held = |name: &str| !name.ends_with("lm_head.weight") && !name.contains(".weight_scale");
        self.stored.iter().filter(|(name, _)| is_held(name)).map(bytes).sum()
    }
}

impl<'a, B: Backend> Checkpoint<'a, B> {
    pub fn open(backend: &'a B, source: &Source) -> Result<Self> {
        Self::open_part(backend, source, "", |_| true)
    }

    pub fn of_tensors(backend: &'a B, in_memory: HashMap<String, Tensor>) -> Self {
        Self { backend, tensors: Tensors { in_memory, ..Tensors::default() }.into(), renames: &[] }
    }

    /// `folder` is within the source: it is empty, or ends in a slash. Shards with none of the `wanted` tensors need not
    /// exist.
    pub fn open_part(
        backend: &'a B,
        source: &Source,
        folder: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut tensors = Tensors { scheme: Scheme::of(source, folder)?, ..Tensors::default() };
        match source {
            Source::Random(_, generator) => tensors.generator = Some(*generator),
            _ => tensors.stored = list_tensors(source, folder, wanted)?,
        }
        // Fail at once, and not after a minute of loading.
        if let Some(memory) = backend.memory_info()? {
            memory.require(
                "the model's weights",
                tensors.least_bytes(backend.precision(), memory.value_bytes),
            )?;
        }
        Ok(Self { backend, tensors: tensors.into(), renames: &[] })
    }

    /// The same tensors, for another backend.
    pub fn on<'b>(&self, backend: &'b B) -> Checkpoint<'b, B> {
        Checkpoint { backend, tensors: Rc::clone(&self.tensors), renames: self.renames }
    }

    /// Hashes every tensor as it is stored, in the same way however they are sharded.
    pub fn digest(&self, hasher: &mut blake3::Hasher) -> Result<()> {
        for (name, tensor @ StoredTensor { info, .. }) in BTreeMap::from_iter(&self.tensors.stored) {
            hasher.update(serde_json::to_string(&(name, info.dtype, &info.shape))?.as_bytes());
            hasher.update_reader(tensor.reader(0)?)?;
        }
        Ok(())
    }

    pub fn renamed(self, renames: Renames) -> Self {
        Self { renames, ..self }
    }

    pub fn has(&self, name: &str) -> bool {
        let name = name_on_disk(self.renames, name);
        self.tensors.stored.contains_key(&name) || self.tensors.in_memory.contains_key(&name)
    }

    /// Checks a tensor's shape, and reads none of its values. Ask before anything is allocated for it, so that a wrong
    /// config cannot ask for a huge amount.
    pub fn matrix(&self, name: &str, shape: &[usize]) -> Result<StoredMatrix<'_>> {
        self.tensors.matrix(&name_on_disk(self.renames, name), shape)
    }

    /// How to hold `layers` that share one weight: as `wanted`, or in the format that the checkpoint has them all in.
    pub fn storage(&self, layers: &[impl AsRef<str>], wanted: Storage) -> Storage {
        let format = |layer: &_| {
            let layer = name_on_disk(self.renames, AsRef::as_ref(layer));
            match self.tensors.generator {
                Some(_) => self.tensors.scheme.format_of(&layer),
                None => Some(self.tensors.codes(&format!("{layer}.weight"))?.0),
            }
        };
        let common =
            layers.iter().map(format).reduce(|first, next| first.filter(|_| first == next)).flatten();
        common
            .filter(|_| matches!(wanted, Storage::Quantizable | Storage::Sensitive))
            .map_or(wanted, Storage::Quantized)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        Ok(self.matrix(name, shape)?.to_f32()?)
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
        let names: Vec<_> = layers.iter().map(|layer| layer.0.as_ref()).collect();
        let matrix = |(layer, outputs): &(_, usize)| {
            self.matrix(&format!("{}.weight", AsRef::<str>::as_ref(layer)), &[*outputs, inputs])
        };
        let matrices = layers.iter().map(matrix).collect::<Result<Vec<_>>>()?;
        let mut weight = self.backend.weight(
            layers.iter().map(|layer| layer.1).sum(),
            inputs,
            self.storage(&names, storage),
        )?;
        let (mut biases, mut biased) = (Vec::new(), false);
        for (layer, matrix) in names.iter().zip(&matrices) {
            self.backend.load(&mut weight, biases.len(), matrix)?;
            let [outputs, _] = matrix.shape();
            let name = format!("{layer}.bias");
            let has_bias = bias == Bias::Required || self.has(&name);
            biased |= has_bias;
            biases.extend(if has_bias { self.values(&name, &[outputs])? } else { vec![0.0; outputs] });
        }
        Ok(Linear { weight, bias: biased.then(|| self.backend.vector(&biases)).transpose()? })
    }
}
