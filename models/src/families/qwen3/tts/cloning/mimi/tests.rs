//! The encoder on Mimi's trained weights. The small Base checkpoint's is tested with the rest of that model.

use std::time::Instant;

use antiphon_kernels::Precision;
use candle_core::Device;

use super::Mimi;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::testing::cpu;

/// As many as Qwen3-TTS keeps.
const GROUPS: usize = 16;

#[test]
#[ignore = "downloads kyutai/mimi, and needs MIMI_REFERENCE, the file that tests/reference/make_mimi.py writes"]
fn the_trained_encoder_gives_the_codes_of_transformers_for_real_recordings() {
    let (backend, model) = (cpu(Precision::F32), Pretrained::open("kyutai/mimi").unwrap());
    let (config, checkpoint) = (model.config().unwrap(), Checkpoint::open(&*backend, &model.source).unwrap());
    let mimi = Mimi::load(&checkpoint, "", config, GROUPS).unwrap();
    let stored =
        candle_core::safetensors::load(std::env::var("MIMI_REFERENCE").unwrap(), &Device::Cpu).unwrap();
    let (mut frames, mut equal, start) = (0, 0, Instant::now());
    for name in stored.keys().filter_map(|key| key.strip_suffix(".samples")) {
        let codes = mimi.encode(&stored[&format!("{name}.samples")].to_vec1().unwrap()).unwrap();
        let expected: Vec<Vec<u32>> = stored[&format!("{name}.codes")].to_vec2().unwrap();
        assert_eq!(codes.len(), expected.len(), "{name}");
        frames += codes.len();
        equal += codes.iter().zip(&expected).filter(|(ours, theirs)| ours[..] == theirs[..GROUPS]).count();
    }
    println!("{equal} of {frames} frames have all {GROUPS} codes equal, in {:.1?}", start.elapsed());
    assert!(frames > 0 && 100 * equal >= 99 * frames);
}
