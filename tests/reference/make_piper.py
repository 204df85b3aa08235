"""Writes piper.json, piper_high.json and question.wav with Piper's own runtime.

Needs huggingface_hub, piper-tts, soundfile and soxr:

    python tests/reference/make_piper.py
"""

import numpy as np
import onnxruntime
import soundfile
import soxr
import stored
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig

REPOSITORY = "rhasspy/piper-voices"
MEDIUM = "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
HIGH = "en/en_GB/cori/high/en_GB-cori-high"
SENTENCE = "The quick brown fox jumps over the lazy dog, twice."
# A prime, so that the kept samples visit every phase of the upsampling layers.
STRIDE = 37
NO_NOISE = SynthesisConfig(noise_scale=0.0, length_scale=1.0, noise_w_scale=0.0)


def load(name: str) -> PiperVoice:
    model = hf_hub_download(REPOSITORY, f"{name}.onnx")
    return PiperVoice.load(model, hf_hub_download(REPOSITORY, f"{name}.onnx.json"))


def speak(voice: PiperVoice, sentence: str) -> tuple[list[int], NDArray[np.float32]]:
    """Returns the phoneme ids and the model's samples, not normalised."""
    (phonemes,) = voice.phonemize(sentence)
    ids = voice.phonemes_to_ids(phonemes)
    return ids, np.asarray(voice.phoneme_ids_to_audio(ids, NO_NOISE), dtype=np.float32)


def write_samples(name: str, voice: PiperVoice) -> None:
    ids, samples = speak(voice, SENTENCE)
    values = stored.rounded(samples[::STRIDE])
    stored.write(
        name, {"ids": ids, "samples": len(samples), "stride": STRIDE, "values": values}
    )


def write_question(voice: PiperVoice) -> None:
    _, samples = speak(voice, "What is the capital of France?")
    samples = soxr.resample(samples, voice.config.sample_rate, stored.QUESTION_RATE_HZ)
    soundfile.write(stored.QUESTION, samples, stored.QUESTION_RATE_HZ, "PCM_16")


def main() -> None:
    onnxruntime.disable_telemetry_events()
    medium = load(MEDIUM)
    write_question(medium)
    write_samples("piper.json", medium)
    write_samples("piper_high.json", load(HIGH))


if __name__ == "__main__":
    main()
