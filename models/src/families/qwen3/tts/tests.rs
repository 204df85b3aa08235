//! Qwen3-TTS's loader. Its speech is compared with the reference through the routes, in tests/server/qwen3.

use super::Qwen3Tts;
use crate::registry::families::qwen3::testing::plan;
use crate::testing::reference_path;

#[test]
fn the_loader_asks_for_exactly_the_small_checkpoints_tensors() {
    for model in ["qwen3/tts", "qwen3/tts_base"] {
        plan::<Qwen3Tts>(&reference_path(model));
    }
}
