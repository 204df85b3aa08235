//! The registry of model families, and the lookup that finds a model's family for loading and for `pull`.
//!
//! This is the only module that can name a family, since `families` is private to it.

use antiphon_config::Config;
use antiphon_hub::Absent;
use antiphon_kernels::Backend;
use anyhow::{Result, anyhow, bail, ensure};

use crate::family::{Family, FamilySpec, LoadRequest, LoadedStages, Recognition, Stage};
use crate::loading::pretrained::Pretrained;

/// Declares each folder under `families/` as a module, and gives each of its families a [`FamilyId`].
///
/// `cargo fmt` does not follow a `mod` inside a macro, so format those folders with
/// `cargo fmt --all -- models/src/families/*/mod.rs`.
macro_rules! families {
    ($($folder:ident: $($family:ident),+;)+) => {
        #[path = "families"]
        mod families {
            $(pub mod $folder;)+
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum FamilyId {
            $($($family,)+)+
        }

        impl FamilyId {
            pub const ALL: &[Self] = &[$($(Self::$family,)+)+];

            pub fn spec(self) -> &'static FamilySpec {
                match self {
                    $($(Self::$family => &families::$folder::$family::SPEC,)+)+
                }
            }

            pub fn load<B: Backend>(self, request: &LoadRequest<B>, loaded: &mut LoadedStages) -> Result<()> {
                match self {
                    $($(Self::$family => families::$folder::$family::load(request, loaded),)+)+
                }
            }
        }
    };
}

// A line is a folder, and the types in it that implement `Family`. Errors list the families in this order.
families! {
    whisper: Whisper;
    llm: Llm;
    qwen3: Qwen3Asr, Qwen3Tts, Qwen3Vl, Qwen3Omni;
    kokoro: Kokoro;
    piper: Piper;
}

impl FamilyId {
    /// Opens a model that is known to be of this family.
    pub fn open(self, name: &str, config: &Config) -> Result<Pretrained> {
        let model = match self.spec().recognition {
            Recognition::ModelType(_) => Pretrained::open(name)?,
            Recognition::MarkerFile { locate, .. } => Pretrained::new(name, locate(name)?.0),
        };
        Ok(model.with_random_weights_if(config.random_weights))
    }
}

/// The family of the model called `name`, with the model opened, or an error if it cannot serve `stage`.
pub fn find(stage: Stage, name: &str, config: &Config) -> Result<(FamilyId, Pretrained)> {
    let is_own_talker = stage == Stage::Talker && config.thinker.model == name;
    let (family, model) = recognise(if is_own_talker { Stage::Thinker } else { stage }, name)?;
    let spec = family.spec();
    if stage == Stage::Talker && !is_own_talker {
        ensure!(
            !spec.serves(Stage::Thinker),
            "{}'s talker speaks only for its own thinker: use --omni",
            spec.name
        );
    }
    if is_own_talker && !spec.serves(Stage::Talker) {
        let speaking = serving(Stage::Thinker).map(FamilyId::spec).filter(|spec| spec.serves(Stage::Talker));
        let names: Vec<_> = speaking.map(|spec| spec.name).collect();
        bail!("it has no talker of its own, as {} has: pass it as --thinker alone", names.join(" or "));
    }
    Ok((family, model.with_random_weights_if(config.random_weights)))
}

fn serving(stage: Stage) -> impl Iterator<Item = FamilyId> {
    FamilyId::ALL.iter().copied().filter(move |family| family.spec().serves(stage))
}

/// Tries marker files that are on this machine, then config.json, then marker files on the hub. In that order, a
/// cached model with no config.json starts without a request to the hub.
fn recognise(stage: Stage, name: &str) -> Result<(FamilyId, Pretrained)> {
    let mut marked = Vec::new();
    for family in serving(stage) {
        let Recognition::MarkerFile { kind, locate } = family.spec().recognition else { continue };
        match locate(name) {
            Ok((source, file)) if source.has_local(&file) => {
                return Ok((family, Pretrained::new(name, source)));
            }
            located => marked.push((family, kind, located)),
        }
    }
    let opened = Pretrained::open(name);
    let is_folder_or_repository = opened.is_ok();
    let mut error = match opened.and_then(|model| Ok((model.model_type()?, model))) {
        Ok((model_type, model)) => return Ok((by_model_type(stage, &model_type)?, model)),
        // A hub that is down would only fail again.
        Err(error) if is_folder_or_repository && !error.is::<Absent>() => return Err(error),
        Err(error) => error,
    };
    for (family, kind, located) in marked {
        error = match located.and_then(|(source, file)| source.file(&file).map(|_| source)) {
            Ok(source) => return Ok((family, Pretrained::new(name, source))),
            Err(cause) if is_folder_or_repository => anyhow!("{error:#}; and as a {kind}, {cause:#}"),
            Err(cause) => cause,
        };
    }
    Err(error)
}

fn by_model_type(stage: Stage, model_type: &str) -> Result<FamilyId> {
    let mut others = Vec::new();
    for family in serving(stage) {
        let spec = family.spec();
        match spec.recognition {
            Recognition::ModelType(types) if types.contains(&model_type) => return Ok(family),
            _ if stage == Stage::Talker && spec.serves(Stage::Thinker) => {}
            Recognition::ModelType(types) => others.push(types.join(", ")),
            Recognition::MarkerFile { kind, .. } => others.push(format!("{kind}s")),
        }
    }
    if stage == Stage::Encoder {
        bail!("a {model_type} has no audio or vision encoder, which --encoder and --encoder-only need");
    }
    bail!("its model_type is {model_type:?}, and this stage runs {}", others.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The family of a folder with a config.json of `model_type`, if one is given, and these empty `files`.
    fn family_of(stage: Stage, model_type: Option<&str>, files: &[&str]) -> Result<FamilyId> {
        let folder = tempfile::tempdir().unwrap();
        if let Some(model_type) = model_type {
            let config = serde_json::json!({"model_type": model_type}).to_string();
            std::fs::write(folder.path().join("config.json"), config).unwrap();
        }
        files.iter().for_each(|file| std::fs::write(folder.path().join(file), "").unwrap());
        let config = Config::layered("cpu", "").unwrap();
        find(stage, folder.path().to_str().unwrap(), &config).map(|(family, _)| family)
    }

    #[test]
    fn a_model_is_recognised_by_its_model_type_or_its_marker_file() {
        let voice = &["a.onnx", "a.onnx.json"][..];
        let cases = [
            (Stage::Asr, Some("whisper"), &[][..], FamilyId::Whisper),
            (Stage::Thinker, Some("qwen3"), &[], FamilyId::Llm),
            (Stage::Encoder, Some("qwen3_vl"), &[], FamilyId::Qwen3Vl),
            (Stage::Talker, None, voice, FamilyId::Piper),
            (Stage::Talker, Some("vits"), voice, FamilyId::Piper),
            // An ONNX file alone does not make a Piper voice.
            (Stage::Talker, Some("qwen3_tts"), &["model.onnx"], FamilyId::Qwen3Tts),
        ];
        for (stage, model_type, files, expected) in cases {
            assert_eq!(family_of(stage, model_type, files).unwrap(), expected, "{model_type:?}, {files:?}");
        }
    }

    #[test]
    fn a_model_that_cannot_serve_its_stage_is_refused_with_the_reason() {
        let cases = [
            (Stage::Asr, Some("llama"), "\"llama\", and this stage runs whisper, qwen3_asr"),
            (Stage::Asr, None, "has no config.json"),
            (Stage::Talker, Some("whisper"), "runs qwen3_tts, style_text_to_speech_2, Piper voices"),
            (Stage::Talker, Some("qwen3_omni_moe"), "Qwen3-Omni's talker speaks only for its own thinker"),
            (Stage::Talker, None, "no config.json; and as a Piper voice, the folder holds no Piper voice"),
            (Stage::Encoder, Some("llama"), "a llama has no audio or vision encoder"),
        ];
        for (stage, model_type, expected) in cases {
            let error = family_of(stage, model_type, &[]).unwrap_err().to_string();
            assert!(error.contains(expected), "{stage:?}, {model_type:?}: {error}");
        }
    }

    #[test]
    fn no_two_families_claim_one_model_type() {
        let mut claimed = std::collections::HashSet::new();
        for family in FamilyId::ALL {
            if let Recognition::ModelType(types) = family.spec().recognition {
                assert!(types.iter().all(|model_type| claimed.insert(model_type)), "{family:?}");
            }
        }
    }
}
