//! How a published checkpoint was quantised, by the `quantization_config` in its config.json.
//!
//! Two schemes are read: compressed-tensors' symmetric INT4, and FP8 in blocks. Activations are never quantised.

use std::collections::BTreeMap;

use antiphon_kernels::Quantization;
use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::loading::source::Source;

const READABLE: &str = "compressed-tensors INT4 (symmetric, W4A16) and block FP8 are read, and --precision int4 or \
                        fp8 quantises the original checkpoint";

/// Empty for a checkpoint that is not quantised.
#[derive(Default)]
pub struct Scheme {
    groups: Vec<Group>,
    ignored: Vec<Pattern>,
}

struct Group {
    format: Quantization,
    /// The rows and columns that share a scale. With no columns, a whole row does.
    block: (usize, Option<usize>),
    targets: Vec<Pattern>,
}

/// A way to name modules.
enum Pattern {
    Every,
    Path(String),
    /// Any whole parts of the path.
    Within(String),
    /// Python's patterns can look ahead, and these cannot. One that does names nothing, which only makes a plan less exact.
    Start(Option<Regex>),
}

impl Pattern {
    /// compressed-tensors names modules by their class, their path, or `re:` and a pattern for its start.
    fn of(name: String) -> Self {
        match name.strip_prefix("re:") {
            Some(pattern) => Self::Start(Regex::new(&format!("^(?:{pattern})")).ok()),
            None if name == "Linear" => Self::Every,
            None => Self::Path(name),
        }
    }

    fn names(&self, layer: &str) -> bool {
        match self {
            Self::Every => true,
            Self::Path(path) => layer == path,
            Self::Within(part) => format!(".{layer}.").contains(&format!(".{part}.")),
            Self::Start(pattern) => pattern.as_ref().is_some_and(|pattern| pattern.is_match(layer)),
        }
    }
}

#[derive(Deserialize)]
struct BlockFp8 {
    fmt: Option<String>,
    weight_block_size: Option<[usize; 2]>,
    modules_to_not_convert: Option<Vec<String>>,
    ignored_layers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct CompressedTensors {
    format: Option<String>,
    config_groups: Option<BTreeMap<String, ConfigGroup>>,
    ignore: Option<Vec<String>>,
    sparsity_config: Option<Value>,
    transform_config: Option<BTreeMap<String, Value>>,
}

#[derive(Deserialize)]
struct ConfigGroup {
    targets: Vec<String>,
    format: Option<String>,
    weights: Option<Arguments>,
    input_activations: Option<Arguments>,
}

#[derive(Deserialize)]
struct Arguments {
    num_bits: usize,
    #[serde(rename = "type")]
    kind: String,
    symmetric: Option<bool>,
    strategy: Option<String>,
    group_size: Option<isize>,
    block_structure: Option<[usize; 2]>,
    actorder: Option<Value>,
}

impl Scheme {
    /// Refuses any other scheme by its name. `folder` is within the source.
    pub fn of(source: &Source, folder: &str) -> Result<Self> {
        source
            .optional_json(&format!("{folder}config.json"))?
            .map_or(Ok(Self::default()), |config| Self::parse(&config))
    }

    fn parse(config: &Value) -> Result<Self> {
        // A model of several parts may keep it with the one that was quantised.
        let homes = [config, &config["thinker_config"], &config["text_config"]];
        let found = homes.map(|home| &home["quantization_config"]).into_iter().find(|found| !found.is_null());
        let Some(settings) = found else { return Ok(Self::default()) };
        let read = || match settings["quant_method"].as_str() {
            Some("fp8") => Self::block_fp8(serde_path_to_error::deserialize(settings)?),
            Some("compressed-tensors") => {
                Self::compressed_tensors(serde_path_to_error::deserialize(settings)?)
            }
            Some(other) => bail!("{other}"),
            None => bail!("a quantization_config with no quant_method"),
        };
        read()
            .map_err(|scheme| anyhow!("it is quantised with {scheme:#}, which is not supported: {READABLE}"))
    }

    fn block_fp8(settings: BlockFp8) -> Result<Self> {
        let BlockFp8 { fmt, weight_block_size, modules_to_not_convert, ignored_layers } = settings;
        if let Some(other) = fmt.filter(|fmt| fmt != "e4m3") {
            bail!("fp8 in {other}");
        }
        let [rows, columns] =
            weight_block_size.filter(|block| !block.contains(&0)).context("fp8 with no blocks")?;
        let ignored =
            [modules_to_not_convert, ignored_layers].into_iter().flatten().flatten().map(Pattern::Within);
        let group =
            Group { format: Quantization::Fp8, block: (rows, Some(columns)), targets: vec![Pattern::Every] };
        Ok(Self { groups: vec![group], ignored: ignored.collect() })
    }

    fn compressed_tensors(settings: CompressedTensors) -> Result<Self> {
        let CompressedTensors { format, config_groups, ignore, sparsity_config, transform_config } = settings;
        if let Some(sparse) =
            sparsity_config.unwrap_or_default()["format"].as_str().filter(|&format| format != "dense")
        {
            bail!("compressed-tensors {sparse}");
        }
        ensure!(
            transform_config.unwrap_or_default().is_empty(),
            "compressed-tensors with rotations (transform_config)"
        );
        let groups =
            config_groups.unwrap_or_default().into_values().map(|group| group.check(format.as_deref()));
        Ok(Self {
            groups: groups.filter_map(Result::transpose).collect::<Result<_>>()?,
            ignored: ignore.into_iter().flatten().map(Pattern::of).collect(),
        })
    }

    /// The format that the config gives a linear layer. Only without the weights need it be asked.
    pub fn format_of(&self, layer: &str) -> Option<Quantization> {
        let names = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.names(layer));
        Some(self.groups.iter().find(|group| names(&group.targets) && !names(&self.ignored))?.format)
    }

    /// The block that gives a matrix of this format and shape as many scales as it has.
    pub fn block(
        &self,
        format: Quantization,
        [rows, width]: [usize; 2],
        scales: &[usize],
    ) -> Option<[usize; 2]> {
        let groups = self.groups.iter().filter(|group| group.format == format);
        let mut blocks =
            groups.map(|group| [group.block.0.min(rows), group.block.1.unwrap_or(width).min(width)]);
        blocks.find(|block| {
            !block.contains(&0) && scales == [rows.div_ceil(block[0]), width.div_ceil(block[1])]
        })
    }
}

impl ConfigGroup {
    /// Nothing for a group that leaves its weights alone. The error is the name of its scheme.
    fn check(self, usual_format: Option<&str>) -> Result<Option<Group>> {
        let Some(weights) = &self.weights else { return Ok(None) };
        let Arguments { num_bits, kind, symmetric, strategy, group_size, block_structure, actorder } =
            weights;
        let (stored, strategy) =
            (self.format.as_deref().or(usual_format), strategy.as_deref().unwrap_or_default());
        let name = format!("compressed-tensors {}{num_bits}", kind.to_uppercase().replace("FLOAT", "FP"));
        ensure!(*symmetric != Some(false), "{name} with zero points (asymmetric)");
        let reorders = |order: &Value| *order == true || *order == "group" || *order == "dynamic";
        ensure!(!actorder.as_ref().is_some_and(reorders), "{name} with reordered groups (actorder)");
        let group_size = group_size.and_then(|size| usize::try_from(size).ok());
        let (format, block) = match (&**kind, num_bits, strategy, block_structure) {
            ("int", 4, "group" | "channel", _) => (Quantization::Int4, (1, group_size)),
            ("float", 8, "block", Some([rows, columns])) => (Quantization::Fp8, (*rows, Some(*columns))),
            _ => bail!("{name} with a scale for each {strategy}"),
        };
        if format == Quantization::Int4 {
            ensure!(self.input_activations.is_none(), "{name} with quantised activations");
            ensure!(stored == Some("pack-quantized"), "{name} stored as {}", stored.unwrap_or("no format"));
        }
        let targets = self.targets.into_iter().map(Pattern::of).collect();
        Ok(Some(Group { format, block, targets }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn int4(edit: impl FnOnce(&mut Value)) -> Value {
        let weights =
            json!({"num_bits": 4, "type": "int", "symmetric": true, "strategy": "group", "group_size": 32});
        let mut settings = json!({
            "quant_method": "compressed-tensors", "format": "pack-quantized", "ignore": ["lm_head", "re:talker\\..*"],
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}, "sparsity_config": {},
        });
        edit(&mut settings);
        settings
    }

    fn with_weights(key: &str, value: Value) -> Value {
        int4(|settings| settings["config_groups"]["group_0"]["weights"][key] = value)
    }

    fn parse(settings: Value) -> Result<Scheme> {
        Scheme::parse(&json!({"quantization_config": settings}))
    }

    #[test]
    fn any_other_scheme_is_refused_by_name() {
        let activations = json!({"num_bits": 8, "type": "int"});
        let cases = [
            (json!({"quant_method": "awq", "bits": 4}), "with awq,"),
            (json!({"quant_method": "gptq"}), "with gptq,"),
            (json!({"quant_method": "auto-round"}), "with auto-round,"),
            (json!({"bits": 4, "group_size": 64}), "no quant_method"),
            (json!({"quant_method": "fp8", "activation_scheme": "static"}), "fp8 with no blocks"),
            (json!({"quant_method": "fp8", "fmt": "e5m2", "weight_block_size": [128, 128]}), "fp8 in e5m2"),
            (with_weights("symmetric", false.into()), "INT4 with zero points"),
            (with_weights("num_bits", 8.into()), "INT8 with a scale for each group"),
            (with_weights("type", "float".into()), "FP4"),
            (with_weights("actorder", "group".into()), "actorder"),
            (
                int4(|it| it["config_groups"]["group_0"]["input_activations"] = activations),
                "quantised activations",
            ),
            (int4(|it| it["format"] = "marlin-24".into()), "stored as marlin-24"),
            (int4(|it| it["sparsity_config"]["format"] = "sparse-24-bitmask".into()), "sparse-24-bitmask"),
            (int4(|it| it["transform_config"] = json!({"config_groups": {}})), "rotations"),
        ];
        for (settings, name) in cases {
            let error = parse(settings).err().unwrap().to_string();
            assert!(error.contains(name) && error.contains("block FP8 are read"), "{name}: {error}");
        }
        assert!(parse(with_weights("actorder", "weight".into())).is_ok());
    }

    #[test]
    fn the_config_alone_says_which_layers_are_quantised() {
        let fp8 = json!({"quant_method": "fp8", "weight_block_size": [128, 128], "modules_to_not_convert": ["talker", "lm_head"]});
        for (settings, format) in [(int4(|_| ()), Quantization::Int4), (fp8, Quantization::Fp8)] {
            let scheme = parse(settings).unwrap();
            let layers =
                ["thinker.model.layers.0.mlp.up_proj", "lm_head", "talker.model.layers.0.mlp.up_proj"];
            assert_eq!(layers.map(|layer| scheme.format_of(layer)), [Some(format), None, None]);
        }
    }
}
