"""Writes kokoro.json with onnxruntime, from the voices of the model author's npm package.

Needs huggingface_hub, onnx and onnxruntime, and a folder of voices:

    npm pack kokoro-js@1.2.1 && tar xf kokoro-js-1.2.1.tgz
    python tests/reference/make_kokoro.py package/voices

The graph takes the phase of its source's spectrum even where that spectrum is zero or real, so some of the
generator's inputs are onnxruntime's own rounding noise. Each case therefore has two spectrograms: the graph's as
published, and the graph's when it is given the source's exact spectrum.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import stored
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
CASES = [
    ("af_heart", "ʃˈʊɹ, θˈæŋks.", 1.0),
    ("am_michael", "ɪz ɪt fˈIv?", 1.3),
    ("bf_emma", "ɡˈʊd nˈIt.", 2.0),
]
DURATIONS = "/encoder/Clip_output_0"
PITCH = "/encoder/F0_proj/Conv_output_0"
SOURCE = "/decoder/decoder/generator/Squeeze_output_0"
MIX = "onnx::MatMul_6993"
MIX_BIAS = "decoder.decoder.generator.m_source.l_linear.bias"
RATE_HZ = 24_000
PITCH_SAMPLES = 300

Floats = NDArray[np.float64]


def spectrum(signal: Floats, window: int, hop: int) -> NDArray[np.complex128]:
    frames = np.lib.stride_tricks.sliding_window_view(signal, window)[::hop]
    return np.fft.rfft(frames * np.hanning(window + 1)[:-1])


def bands(samples: Floats) -> list[float]:
    """Decibels in 20 bands of 600 Hz, for each 25 ms, with a floor 70 dB under loud speech."""
    power = np.abs(spectrum(samples, 600, 600)[:, :300]) ** 2
    levels = 10 * np.log10(power.reshape(-1, 20, 15).sum(2) + 1e-3)
    return [round(float(level), 2) for level in levels.flat]


def exact_source(pitch: Floats, mix: Floats, bias: Floats) -> Floats:
    turns = np.cumsum(np.outer(np.arange(1, 10), pitch) / RATE_HZ % 1, 1)
    steps = (np.arange(len(pitch) * PITCH_SAMPLES) + 0.5) / PITCH_SAMPLES - 0.5
    phases = [np.interp(steps, np.arange(len(pitch)), row) for row in turns]
    sines = np.sin(2 * np.pi * PITCH_SAMPLES * np.array(phases))
    voiced = np.repeat(pitch > 10, PITCH_SAMPLES)
    return np.asarray(np.tanh(0.1 * mix[:, 0] @ sines * voiced + bias))


def source_features(source: Floats) -> NDArray[np.float32]:
    bins = spectrum(np.pad(source, 10, "reflect"), 20, 5)
    phases = np.where(np.abs(bins) < 1e-7, 0, np.angle(bins))
    return np.concatenate([np.abs(bins), phases], 1).T[None].astype(np.float32)


def main(voices: Path) -> None:
    onnxruntime.disable_telemetry_events()
    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json"))
    vocabulary = json.loads(tokenizer.read_text(encoding="utf-8"))["model"]["vocab"]
    model = onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    mix, bias = (onnx.numpy_helper.to_array(weights[name]) for name in (MIX, MIX_BIAS))
    for name in (DURATIONS, PITCH, SOURCE):
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    published = onnxruntime.InferenceSession(model.SerializeToString())
    model.graph.input.append(onnx.helper.make_tensor_value_info("source", 1, None))
    for node in model.graph.node:
        if "/noise_convs." in node.name:
            node.input[0] = "source"
    given_source = onnxruntime.InferenceSession(model.SerializeToString())

    cases = []
    for voice, phonemes, speed in CASES:
        ids = [0, *(vocabulary[symbol] for symbol in phonemes), 0]
        styles = np.fromfile(voices / f"{voice}.bin", "<f4").reshape(-1, 256)
        style = styles[len(phonemes) - 1]
        inputs = {
            "input_ids": np.array([ids]),
            "style": style[None],
            "speed": np.array([speed], np.float32),
        }
        samples, durations, pitch, source = published.run(None, inputs)
        exact = exact_source(pitch.ravel().astype(np.float64), mix, bias)
        assert np.abs(exact - source).max() < 5e-3
        inputs["source"] = source_features(exact)
        cases.append(
            {
                "voice": voice,
                "ids": ids,
                "style": [float(str(value)) for value in style],
                "speed": speed,
                "durations": durations.ravel().astype(int).tolist(),
                "published": bands(samples[0]),
                "exact_source": bands(given_source.run(None, inputs)[0][0]),
            }
        )
    stored.write("kokoro.json", {"cases": cases})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
