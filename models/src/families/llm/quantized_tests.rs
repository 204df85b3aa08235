//! Checkpoints that come quantised, and what quantising costs: see tests/reference/make_quantized.py.

use antiphon_kernels::planner::Planner;
use antiphon_kernels::{Precision, Quantization};
use safetensors::SafeTensors;
use serde_json::Value;
use tempfile::TempDir;

use super::tests::{assert_parity, decoder_of, input};
use super::*;
use crate::loading::source::Source;
use crate::testing::{cpu, gpu, is_emulated, reference, reference_path};

const CHECKPOINTS: [(&str, Quantization); 3] =
    [("int4", Quantization::Int4), ("fp8", Quantization::Fp8), ("fp8_compressed", Quantization::Fp8)];

fn stored(name: &str) -> Pretrained {
    Pretrained::new(name, Source::Folder(reference_path(&format!("quantized/{name}"))))
}

fn assert_matches(name: &str, pretrained: &Pretrained, backend: Rc<impl Backend>, tolerance: f32) {
    let expected = reference(&format!("quantized/{name}/expected.json"));
    assert_parity(&mut decoder_of(pretrained, backend, 1), &expected, tolerance);
}

/// A copy, in which the config and each tensor's bytes may be changed.
fn edited(
    name: &str,
    config: impl FnOnce(&mut Value),
    tensor: impl Fn(&str, &mut [u8]),
) -> (Pretrained, TempDir) {
    let (folder, mut settings) =
        (tempfile::tempdir().unwrap(), reference(&format!("quantized/{name}/config.json")));
    config(&mut settings);
    std::fs::write(folder.path().join("config.json"), settings.to_string()).unwrap();
    let mut bytes = std::fs::read(reference_path(&format!("quantized/{name}/model.safetensors"))).unwrap();
    let (header, metadata) = SafeTensors::read_metadata(&bytes).unwrap();
    for (name, info) in metadata.tensors() {
        tensor(&name, &mut bytes[8 + header..][info.data_offsets.0..info.data_offsets.1]);
    }
    std::fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
    (Pretrained::new(name, Source::Folder(folder.path().into())), folder)
}

#[test]
fn each_matches_transformers_on_its_dequantised_weights() {
    for (name, _) in CHECKPOINTS {
        assert_matches(name, &stored(name), cpu(Precision::F32), 2e-4);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn each_matches_on_the_emulated_gpu_dequantised_and_as_it_is() {
    if is_emulated() {
        for (name, _) in CHECKPOINTS {
            assert_matches(name, &stored(name), gpu(Precision::F32, false), 2e-4);
            assert_matches(name, &stored(name), gpu(Precision::Bf16, false), 0.06);
        }
    }
}

#[test]
fn a_gpu_keeps_them_in_their_own_format_and_a_plan_knows_that_from_the_config() {
    let weight_bytes = |pretrained: &Pretrained| {
        let planner = Rc::new(Planner::new(Precision::Bf16, 1 << 40, 0));
        decoder_of(pretrained, Rc::clone(&planner), 1);
        planner.take_usage().weights
    };
    // All of the blocks' matrices, but for the one fused with a v_proj that was left alone. Each expert has room for 192
    // of its 160 outputs.
    let quantised = 160 * (128 + 2 * 64 + 3 * 160 + 4 * 64) + 4 * 192 * 32;
    for (name, format) in CHECKPOINTS {
        let (plain, _folder) = edited(name, |config| config["quantization_config"] = Value::Null, |_, _| ());
        let held = weight_bytes(&stored(name));
        assert_eq!(
            weight_bytes(&plain.with_random_weights_if(true)) - held,
            2 * quantised - format.bytes(quantised),
            "{name}"
        );
        assert_eq!(weight_bytes(&stored(name).with_random_weights_if(true)), held, "{name}");
    }
}

#[test]
fn fp8_scales_that_divide_give_the_same() {
    let invert = |name: &str, bytes: &mut [u8]| {
        for scale in bytes.as_chunks_mut().0.iter_mut().filter(|_| name.ends_with("scale_inv")) {
            *scale = f32::from_le_bytes(*scale).recip().to_le_bytes();
        }
    };
    let (inverted, _folder) = edited("fp8", |_| (), invert);
    assert_matches("fp8", &inverted, cpu(Precision::F32), 2e-4);
}

#[test]
fn a_config_that_does_not_fit_the_scales_is_named() {
    let cases: [(_, fn(&mut Value), _); 3] = [
        (
            "int4",
            |it| it["config_groups"]["group_0"]["weights"]["group_size"] = 128.into(),
            "weight_scale has shape",
        ),
        ("fp8", |it| it["weight_block_size"][1] = 64.into(), "weight_scale_inv has shape"),
        ("fp8", |it| *it = Value::Null, "no quantization_config"),
    ];
    for (name, edit, expected) in cases {
        let ((pretrained, _folder), backend) =
            (edited(name, |config| edit(&mut config["quantization_config"]), |_, _| ()), cpu(Precision::F32));
        let (architecture, checkpoint): (Architecture, _) =
            (pretrained.config().unwrap(), Checkpoint::open(&*backend, &pretrained.source).unwrap());
        let error =
            architecture.load(&checkpoint, "", BlockVariant::Qwen3, Storage::Quantizable).err().unwrap();
        assert!(error.to_string().contains(expected), "{name}: {error}");
    }
}

/// Of `PERPLEXITY_MODEL` or else the default thinker, over the first 16 passages of 256 tokens in `PERPLEXITY_TEXT`.
fn perplexity(backend: Rc<impl Backend>) -> f64 {
    const PASSAGE_TOKENS: usize = 256;
    let text = std::fs::read_to_string(std::env::var_os("PERPLEXITY_TEXT").unwrap()).unwrap();
    let mut config =
        Config::layered("cpu", "max_batch = 85\nthinker.prefill_chunk = 1\nthinker.cache_tokens = 0")
            .unwrap();
    config.thinker.model = std::env::var("PERPLEXITY_MODEL").unwrap_or(config.thinker.model);
    let (LlmModel { mut decoder, .. }, processor) =
        load(&backend, &Pretrained::open(&config.thinker.model).unwrap(), &config).unwrap();
    let (tokens, pages): (_, Vec<u32>) = (processor.vocabulary.encode(&text).unwrap(), (1..=16).collect());
    let (mut negative_log_likelihood, mut count) = (0.0, 0);
    for passage in tokens.chunks_exact(PASSAGE_TOKENS).take(16) {
        // Each token goes as a sequence of its own in the same pages, so that each gets its logits.
        let inputs: Vec<_> =
            (0..PASSAGE_TOKENS - 1).map(|index| input(&passage[index..=index], index, &pages)).collect();
        for batch in inputs.chunks(config.max_batch) {
            decoder.step(batch).unwrap();
            let logits = decoder.logits(batch.len());
            for (row, input) in logits.chunks(logits.len() / batch.len()).zip(batch) {
                let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
                negative_log_likelihood += total.ln() - f64::from(row[passage[input.start + 1] as usize]);
            }
            count += batch.len();
        }
    }
    let perplexity = (negative_log_likelihood / count as f64).exp();
    println!(
        "{} on {:?}: perplexity {perplexity:.3} over {count} tokens",
        backend.precision(),
        backend.kind()
    );
    perplexity
}

#[test]
#[ignore = "needs PERPLEXITY_TEXT, a file of prose, and downloads the default thinker"]
fn perplexity_on_the_cpu() {
    let [exact, int8, int4] =
        [Precision::F32, Precision::Int8, Precision::Int4].map(|precision| perplexity(cpu(precision)));
    assert!(int8 < 1.02 * exact && int4 < 1.2 * exact);
}

#[test]
#[ignore = "needs PERPLEXITY_TEXT, and a card or the emulator"]
fn perplexity_on_a_gpu() {
    let [bf16, fp8, int4] =
        [Precision::Bf16, Precision::Fp8, Precision::Int4].map(|precision| perplexity(gpu(precision, true)));
    assert!(fp8 < 1.02 * bf16 && int4 < 1.2 * bf16);
}
