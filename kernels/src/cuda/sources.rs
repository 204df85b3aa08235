//! The kernels' sources: those built in, or a folder's, so that tuning on a card needs no build.

use std::collections::BTreeMap;
use std::path::Path;

use crate::{Error, Result};

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../cu/", $name)))),*]
    };
}

pub const BUILT_IN: &[(&str, &str)] = built_in![
    "attention.cu",
    "convert.cu",
    "convolve.cu",
    "experts.cu",
    "linear.cu",
    "quantized.cu",
    "rotate.cu",
    "rows.cu",
    "sample.cu",
    "sequences.cu",
    "staging.cu",
    "layers.cuh",
    "pages.cuh",
    "product.cuh",
    "ptx.cuh",
    "routing.cuh",
    "skinny.cuh",
    "tile.cuh",
    "together.cuh",
    "values.cuh",
    "weights.cuh"
];

/// By file name.
pub struct Sources(BTreeMap<String, String>);

impl Sources {
    /// A `folder` may replace any of the files, and add headers.
    pub fn read(folder: Option<&Path>) -> Result<Self> {
        let mut files: BTreeMap<_, _> =
            BUILT_IN.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        if let Some(folder) = folder {
            let refuse = |cause: String| {
                Error::Unavailable(format!("no kernel sources in {}: {cause}", folder.display()))
            };
            let found = sources_in(folder).map_err(|error| refuse(error.to_string()))?;
            if found.is_empty() {
                return Err(refuse("it has no .cu or .cuh file".into()));
            }
            files.extend(found);
        }
        Ok(Self(files))
    }

    /// `file` is one of those built in.
    pub fn text(&self, file: &str) -> &str {
        &self.0[file]
    }

    /// The name and text of each.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter(|(name, _)| name.ends_with(".cuh")).map(|(name, text)| (&**name, &**text))
    }
}

fn sources_in(folder: &Path) -> std::io::Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && (name.ends_with(".cu") || name.ends_with(".cuh")) {
            let text =
                String::from_utf8(std::fs::read(entry.path())?).ok().filter(|text| !text.contains('\0'));
            let text = text.ok_or_else(|| std::io::Error::other(format!("{name} is not UTF-8 text")))?;
            found.push((name, text.trim_start_matches('\u{feff}').to_owned()));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_folder_is_built_in() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("cu");
        assert_eq!(Sources::read(Some(&folder)).unwrap().0, Sources::read(None).unwrap().0);
    }

    #[test]
    fn a_folder_replaces_only_its_own_files_and_must_have_some() {
        let folder = tempfile::tempdir().unwrap();
        let read = || Sources::read(Some(folder.path())).map_err(|error| error.to_string());
        assert!(read().err().unwrap().contains("no .cu or .cuh file"));
        std::fs::write(folder.path().join("rows.cu"), "\u{feff}// tuned").unwrap();
        assert_eq!(read().unwrap().text("rows.cu"), "// tuned");
        assert!(read().unwrap().text("sample.cu").contains("__global__"));
        std::fs::write(folder.path().join("tile.cuh"), b"/\0/\0").unwrap();
        assert!(read().err().unwrap().contains("tile.cuh is not UTF-8 text"));
    }
}
