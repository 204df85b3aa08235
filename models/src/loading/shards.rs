//! The safetensors files of a checkpoint, and where each tensor lies in them.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use crate::loading::source::{Source, read_json};

pub const ENTRY_FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

pub struct StoredTensor {
    file: Rc<File>,
    data_start: u64,
    pub info: TensorInfo,
}

impl StoredTensor {
    pub fn bytes(&self) -> usize {
        self.info.data_offsets.1 - self.info.data_offsets.0
    }

    /// Its bytes from `offset` on.
    pub fn reader(&self, offset: usize) -> io::Result<impl Read> {
        (&*self.file).seek(SeekFrom::Start(self.data_start + (self.info.data_offsets.0 + offset) as u64))?;
        Ok((&*self.file).take(self.bytes().saturating_sub(offset) as u64))
    }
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

/// Takes the arguments of [`shard_files`], and reads only their headers.
pub fn list_tensors(
    source: &Source,
    folder: &str,
    wanted: impl Fn(&str) -> bool,
) -> Result<HashMap<String, StoredTensor>> {
    let mut tensors = HashMap::new();
    for path in shard_files(source, folder, &wanted)? {
        let listed = tensors_in(&path)
            .with_context(|| format!("{} is not a whole safetensors file", path.display()))?;
        tensors.extend(listed.into_iter().filter(|(name, _)| wanted(name)));
    }
    Ok(tensors)
}

fn tensors_in(path: &Path) -> Result<Vec<(String, StoredTensor)>> {
    let (file, mut prefix) = (Rc::new(File::open(path)?), [0; 8]);
    (&*file).read_exact(&mut prefix)?;
    let (header_len, len) = (u64::from_le_bytes(prefix), file.metadata()?.len());
    ensure!(header_len < len, "its header is longer than it is (is it a Git LFS pointer?)");
    let header: Metadata = serde_json::from_reader(io::BufReader::new((&*file).take(header_len)))?;
    let data_start = 8 + header_len;
    ensure!(data_start + header.data_len() as u64 <= len, "it ends early");
    let stored = |info: &TensorInfo| StoredTensor { file: Rc::clone(&file), data_start, info: info.clone() };
    Ok(header.tensors().into_iter().map(|(name, info)| (name, stored(info))).collect())
}
