//! The small Qwen3-Omni, written out as the published one is: shards of bf16, with every expert apart.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;
use tempfile::TempDir;

#[path = "../../../models/src/loading/seeded.rs"]
mod seeded;

const SHARDS: usize = 3;

pub fn reference(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reference/omni").join(file)
}

pub fn whole() -> TempDir {
    with_shapes(|_, shape| Some(shape))
}

/// `edit` may change a tensor's shape, or leave it out.
pub fn with_shapes(edit: impl Fn(&str, Vec<usize>) -> Option<Vec<usize>>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_files(&reference(""), folder.path());
    write_weights(folder.path(), |name, shape| Some((name.into(), edit(name, shape)?)));
    folder
}

pub fn copy_files(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        match (entry.path(), to.join(entry.file_name())) {
            (from, to) if from.is_dir() => copy_files(&from, &to),
            (from, to) => _ = std::fs::copy(from, to).unwrap(),
        }
    }
}

/// Those of the folder's tensors.tsv. `edit` may also store one under another name.
pub fn write_weights(folder: &Path, edit: impl Fn(&str, Vec<usize>) -> Option<(String, Vec<usize>)>) {
    let listed = std::fs::read_to_string(folder.join("tensors.tsv")).unwrap();
    let tensors = listed.lines().skip(1).filter_map(|line| {
        let [name, shape, _] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (stored, shape) = edit(name, shape.split(',').map(|size| size.parse().unwrap()).collect())?;
        let values = seeded::tensor(name, &shape).values(0..shape.iter().product());
        let bytes: Vec<_> =
            values.iter().flat_map(|value| ((value.to_bits() >> 16) as u16).to_le_bytes()).collect();
        Some((stored, shape, bytes))
    });
    let (tensors, mut places): (Vec<_>, _) = (tensors.collect(), BTreeMap::new());
    for (shard, tensors) in (1..).zip(tensors.chunks(tensors.len().div_ceil(SHARDS))) {
        let file = format!("model-{shard:05}-of-{SHARDS:05}.safetensors");
        let views = tensors
            .iter()
            .map(|(name, shape, bytes)| (name, TensorView::new(Dtype::BF16, shape.clone(), bytes).unwrap()));
        safetensors::serialize_to_file(views, None, &folder.join(&file)).unwrap();
        places.extend(tensors.iter().map(|tensor| (&tensor.0, file.clone())));
    }
    std::fs::write(folder.join("model.safetensors.index.json"), json!({"weight_map": places}).to_string())
        .unwrap();
}
