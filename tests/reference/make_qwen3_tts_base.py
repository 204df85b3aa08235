"""Writes qwen3/tts_base/: the tensor lists and outputs of the small Base model there.

It is made as make_qwen3_tts.py makes its own, in the same environment:

    python tests/reference/make_qwen3_tts_base.py

A sample is every `step`th value of question.wav, over and over, times `gain`. It is taken
for 24 kHz, so that no resampler comes between the implementations. expected.json has:

sample_length: the samples in each
unconditioned: a Speech in no voice, with the whole text read first
voices: a list of {step, gain, transcript, embedding, codes, whole, streamed}. The last
    two are Speech: a script, and the reply of make_qwen3_tts.py with a token for each frame.
    The first voice is an embedding alone. In the others the reply ends under the
    sample's frames, straddles their end, and comes after a transcript that outlasts them.
"""

import json
from random import Random
from typing import Any
from unittest.mock import patch

import make_qwen3_tts as tts
import numpy as np
import omni_tokenizer
import seeded_model
import soundfile
import stored
import torch
from qwen_tts.core.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as codec
from transformers.masking_utils import create_sliding_window_causal_mask
from transformers.models.mimi import modeling_mimi as mimi

FOLDER = stored.FOLDER / "qwen3/tts_base"
RATE_HZ = 24_000
FRAME = 1920
# 41 frames. Every strided convolution has a remainder to pad.
SAMPLE_LENGTH = 77_001
# The step, the transcript's words, which are a token each, and the script's language.
VOICES = [(2, 0, "German"), (1, 6, ""), (3, 39, "English"), (5, 44, "")]


def sample(step: int, gain: float) -> Any:
    question, _ = soundfile.read(stored.QUESTION, dtype="float32")
    return question[step * np.arange(SAMPLE_LENGTH) % len(question)] * np.float32(gain)


def words(count: int, seed: int) -> str:
    return " ".join(["a", *Random(seed).choices(omni_tokenizer.WORDS, k=count - 1)])


class Cloner(tts.Oracle):
    def __init__(self) -> None:
        folder = FOLDER / "speech_tokenizer"
        config = codec.Qwen3TTSTokenizerV2Config.from_pretrained(folder)
        self.codec = seeded_model.fill(codec.Qwen3TTSTokenizerV2Model(config), folder)
        super().__init__(FOLDER, self.codec.decoder)
        self.prompt: Any = None

    def encode(self, samples: list[Any], sr: int) -> Any:
        """transformers 4 gives Mimi its window only under FlashAttention, and 5 always."""
        assert sr == RATE_HZ
        quantize = mimi.MimiEuclideanCodebook.quantize

        def watched(codebook: Any, latents: Any) -> Any:
            self.margins.note(-torch.cdist(latents, codebook.embed))
            return quantize(codebook, latents)

        with (
            patch.object(mimi, "create_causal_mask", create_sliding_window_causal_mask),
            patch.object(mimi.MimiEuclideanCodebook, "quantize", watched),
        ):
            batch = torch.from_numpy(samples[0])[None]
            return self.codec.encode(batch, torch.ones_like(batch).int(), True)

    def tokens_to_speak(self, request: dict[str, Any], whole: bool) -> int:
        """Those of a transcript that outlasts its sample count too."""
        tokens = super().tokens_to_speak(request, whole)
        if whole or not self.prompt.icl_mode:
            return tokens
        transcript = self.tokenizer.encode(self.prompt.ref_text)
        return tokens + max(0, len(transcript) - len(self.prompt.ref_code))

    def generate(self, request: dict[str, Any], **settings: Any) -> Any:
        text, language = request["input"], request["language"] or "Auto"
        if self.prompt is None:
            ids = self.speaker._tokenize_texts(
                [self.speaker._build_assistant_text(text)]
            )
            codes, _ = self.model.generate(
                input_ids=ids, languages=[language], **settings
            )
            return self.decode([{"audio_codes": codes[0]}])[0][0]
        sounds, _ = self.speaker.generate_voice_clone(
            text, language, voice_clone_prompt=[self.prompt], **settings
        )
        # It cuts the sample's audio off by a ratio, which can round to one sample less.
        return sounds[0][len(sounds[0]) % FRAME :]


def script(oracle: Cloner, language: str) -> Any:
    for variant in range(tts.VARIANTS):
        request = {"input": words(2, variant), "language": language}
        if speech := oracle.speak(request, whole=True):
            return speech
    raise RuntimeError("no script will do")


def voice(
    oracle: Cloner, step: int, length: int, language: str, reply: str
) -> dict[str, Any]:
    for variant in range(tts.VARIANTS):
        gain = 8 / (8 + 3 * variant)
        transcript = words(length, variant) if length else None
        assert not transcript or len(oracle.tokenizer.encode(transcript)) == length
        oracle.margins.reset()
        [oracle.prompt] = oracle.speaker.create_voice_clone_prompt(
            (sample(step, gain), RATE_HZ), transcript, x_vector_only_mode=not transcript
        )
        if oracle.margins.least < seeded_model.LEAST_MARGIN / 2:
            continue
        if streamed := oracle.speak({"input": reply, "language": ""}, whole=False):
            return {
                "step": step,
                "gain": gain,
                "transcript": transcript,
                "embedding": stored.rounded(oracle.prompt.ref_spk_embedding),
                "codes": oracle.prompt.ref_code.tolist() if transcript else [],
                "whole": script(oracle, language),
                "streamed": streamed,
            }
    raise RuntimeError("no sample will do")


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    oracle = Cloner()
    reply = json.loads((tts.FOLDER / "expected.json").read_text())["reply"]["input"]
    expected = {
        "sample_length": SAMPLE_LENGTH,
        "unconditioned": script(oracle, ""),
        "voices": [voice(oracle, *settings, reply) for settings in VOICES],
    }
    stored.write("qwen3/tts_base/expected.json", expected)


if __name__ == "__main__":
    main()
