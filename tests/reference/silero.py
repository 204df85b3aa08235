"""Writes silero.json: what Silero's own ONNX model says about a synthetic voice.

Needs numpy and onnxruntime:

    pip download --no-deps silero-vad==6.3
    python tests/reference/silero.py silero_vad-6.3-py3-none-any.whl
"""

import argparse
import json
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped, import-not-found, unused-ignore]
from numpy.typing import NDArray

RATE_HZ = 16_000
FRAME_LEN = 512
CONTEXT_LEN = 64
FRAMES = 64
# Quiet enough that the model is often unsure, where a wrong weight shows most.
GAIN = 0.03


def voice() -> NDArray[np.float32]:
    """Harmonics of a gliding pitch through moving formants, as in the Rust test."""
    seconds = np.arange(FRAMES * FRAME_LEN) / RATE_HZ

    def wave(hz: float) -> NDArray[np.float64]:
        return np.asarray(np.sin(2 * np.pi * hz * seconds), dtype=np.float64)

    pitch_hz = 130 + 30 * wave(1.3)
    phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE_HZ
    buzz = np.zeros(len(seconds))
    for formant_hz in (500 + 220 * wave(3.1), 1500 + 500 * wave(2.3), 2500):
        for k in range(1, 25):
            resonance = 1 / (1 + ((k * pitch_hz - formant_hz) / 90) ** 2)
            buzz += np.sin(k * phase) / k * resonance
    loudness = np.maximum(wave(1 / 1.4), 0) * (0.6 + 0.4 * wave(4))
    return np.asarray(GAIN * 0.5 * buzz * loudness, dtype=np.float32)


def probabilities(model: bytes, samples: NDArray[np.float32]) -> list[float]:
    """Streams the samples through the model, one frame at a time."""
    session = onnxruntime.InferenceSession(model)
    padded = np.pad(samples, (CONTEXT_LEN, 0))
    state = np.zeros((2, 1, 128), dtype=np.float32)
    results = []
    for start in range(0, len(samples), FRAME_LEN):
        frame = padded[None, start : start + CONTEXT_LEN + FRAME_LEN]
        inputs = {"input": frame, "state": state, "sr": np.array(RATE_HZ)}
        probability, state = session.run(None, inputs)
        results.append(round(float(probability[0, 0]), 6))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes silero.json.")
    parser.add_argument("wheel", type=Path, help="the silero-vad wheel")
    with zipfile.ZipFile(parser.parse_args().wheel) as wheel:
        model = wheel.read("silero_vad/data/silero_vad.onnx")
    onnxruntime.disable_telemetry_events()
    reference = {"gain": GAIN, "probabilities": probabilities(model, voice())}
    Path(__file__).with_suffix(".json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
