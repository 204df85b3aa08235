"""Writes smart_turn.json: what Smart Turn says about parts of question.wav.

The model runs in onnxruntime without the rounding of its activations, which makes its
scores depend on the order of its sums. Needs numpy, onnx, onnxruntime and transformers.
"""

import json
import wave
from pathlib import Path

import numpy as np
import onnx  # type: ignore[import-not-found, unused-ignore]
import onnxruntime  # type: ignore[import-untyped, import-not-found, unused-ignore]
from transformers import (  # type: ignore[import-not-found, unused-ignore]
    WhisperFeatureExtractor,
)

HERE = Path(__file__).parent
MODEL = HERE / "../../models/src/smart_turn/smart-turn-v3.2-cpu.onnx"
RATE_HZ = 16_000
WINDOW = 8 * RATE_HZ
PAUSE = 3200


def without_activation_rounding(path: Path) -> bytes:
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    for node in model.graph.node:
        rounds = node.op_type in ("QuantizeLinear", "DequantizeLinear")
        if rounds and node.input[0] not in weights:
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    return bytes(model.SerializeToString())


def main() -> None:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Its fused kernels would round the activations again.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(without_activation_rounding(MODEL), options)
    extractor = WhisperFeatureExtractor(chunk_length=8)
    with wave.open(str(HERE / "question.wav")) as file:
        question = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    lengths = [len(question) * fifths // 5 for fifths in range(2, 6)]
    scores = []
    for length in lengths:
        clip = np.pad(question[:length], (WINDOW - PAUSE - length, PAUSE))
        features = extractor(
            clip, sampling_rate=RATE_HZ, do_normalize=True, return_tensors="np"
        )
        (score,) = session.run(None, {"input_features": features.input_features})
        scores.append(round(float(score.item()), 5))
    reference = {"samples": lengths, "scores": scores}
    (HERE / "smart_turn.json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
