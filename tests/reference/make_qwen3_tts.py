"""Writes qwen3/tts/: the tensor lists and outputs of the small Qwen3-TTS there.

The weights are seeded.py's, and the tokenizer is that of omni/. It also speaks a
reply that make_qwen3_vl.py stored. Needs qwen-tts 0.1.1 on transformers 4.57.3:

    python tests/reference/make_qwen3_tts.py

In expected.json, a Speech is {input, voice, language, instructions, waveform}. It is
greedy, has 25 + 10 N frames for N tokens unless it ends, and is decoded in one pass.

scripts: a list of Speech, with the whole text read first
reply: a Speech of that reply, with a token of text for each frame
endings: a list of {end_code, speech}, for a script if that code ended speech.
    The first is drawn in the middle. The second would be drawn at once, if it could.
"""

import json
from itertools import product
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import omni_tokenizer
import seeded_model
import stored
import torch
from qwen_tts import Qwen3TTSModel
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from qwen_tts.core.tokenizer_12hz import modeling_qwen3_tts_tokenizer_v2 as codec
from transformers import LogitsProcessorList, Qwen2TokenizerFast

FOLDER = stored.FOLDER / "qwen3/tts"
# Voice, language, instructions, and the number of words.
SCRIPTS = [
    ("ryan", "", "", 2),
    ("serena", "German", "say this in the light", 6),
    ("dylan", "", "", 1),
    ("dylan", "English", "", 1),
]
VARIANTS = 50


def talker_in(folder: Path) -> Any:
    return Qwen3TTSForConditionalGeneration(Qwen3TTSConfig.from_pretrained(folder))


def vocoder_in(folder: Path) -> Any:
    config = json.loads((folder / "config.json").read_text())["decoder_config"]
    return codec.Qwen3TTSTokenizerV2Decoder._from_config(
        codec.Qwen3TTSTokenizerV2DecoderConfig(**config)
    )


class Oracle:
    """Stands in for the codec too, so that it sees the codes and decodes in one pass."""

    def __init__(self, folder: Path, vocoder: Any) -> None:
        model = talker_in(folder)
        self.model = seeded_model.fill(model, folder)
        self.vocoder = vocoder
        self.tokenizer = Qwen2TokenizerFast.from_pretrained(stored.FOLDER / "omni")
        self.speaker = Qwen3TTSModel(model, self.tokenizer)
        model.load_speech_tokenizer(self)
        self.margins = seeded_model.Margins(model)
        for head in model.talker.code_predictor.lm_head:
            head.register_forward_hook(self.margins.note_prediction)
        self.favourites: list[int] = []
        model.talker.codec_head.register_forward_hook(self.note_favourite)

    def note_favourite(self, _head: object, _inputs: object, logits: Any) -> None:
        """Among all the codes, before any is forbidden."""
        self.favourites.append(int(logits[0, -1].argmax()))

    def decode(self, encoded: list[dict[str, Any]]) -> tuple[list[Any], int]:
        return [self.vocoder(encoded[0]["audio_codes"].T[None])[0, 0].numpy()], 24_000

    def tokens_to_speak(self, request: dict[str, Any], _whole: bool) -> int:
        return len(self.tokenizer.encode(request["input"]))

    def generate(self, request: dict[str, Any], **settings: Any) -> Any:
        sounds, _ = self.speaker.generate_custom_voice(
            request["input"],
            request["voice"],
            request["language"] or None,
            request["instructions"],
            **settings,
        )
        return sounds[0]

    def speak(self, request: dict[str, Any], whole: bool) -> dict[str, Any] | None:
        """Gives nothing for speech that would make a fragile test."""
        self.margins.reset()
        self.favourites.clear()
        generate = self.model.talker.generate

        def watched(**settings: Any) -> Any:
            watchers = LogitsProcessorList([self.margins.note_choice])
            return generate(**settings, logits_processor=watchers)

        with patch.object(self.model.talker, "generate", watched):
            sound = self.generate(
                request,
                non_streaming_mode=whole,
                # A limit of n steps gives n - 1 frames.
                max_new_tokens=26 + 10 * self.tokens_to_speak(request, whole),
                do_sample=False,
                subtalker_dosample=False,
            )
        print(f"{request}: {len(sound) // 1920} frames, {self.margins.least:.5f}")
        if self.margins.least < seeded_model.LEAST_MARGIN:
            return None
        return {**request, "waveform": stored.waveform(sound)}


def request(text: str, voice: str, language: str, instructions: str) -> dict[str, Any]:
    keys = ["input", "voice", "language", "instructions"]
    return dict(zip(keys, [text, voice, language, instructions], strict=True))


def script(oracle: Oracle, voice: str, language: str, style: str, words: int) -> Any:
    for variant in range(VARIANTS):
        text = " ".join(["a", *Random(variant).choices(omni_tokenizer.WORDS, k=words)])
        if speech := oracle.speak(request(text, voice, language, style), whole=True):
            return speech
    raise RuntimeError(f"no script for {voice} will do")


def reply(oracle: Oracle) -> Any:
    cases = json.loads((stored.FOLDER / "qwen3/vl/expected.json").read_text())["cases"]
    # Antiphon would not speak what looks like markup.
    plain = [case["text"] for case in cases if case["text"].replace(" ", "").isalnum()]
    for text, voice in product(plain, oracle.model.supported_speakers):
        if speech := oracle.speak(request(text, voice, "", ""), whole=False):
            return speech
    raise RuntimeError("no voice will do")


def endings(oracle: Oracle, scripts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    config, found = oracle.model.config.talker_config, []
    for frames in (slice(5, None), slice(2)):
        for speech in scripts:
            asked = {key: speech[key] for key in speech if key != "waveform"}
            oracle.speak(asked, whole=True)
            sounds = config.code_predictor_config.vocab_size
            codes = [code for code in oracle.favourites[frames] if code >= sounds]
            with patch.object(config, "codec_eos_token_id", codes[0] if codes else 0):
                if codes and (ended := oracle.speak(asked, whole=True)):
                    found.append({"end_code": codes[0], "speech": ended})
                    break
    assert len(found) == 2
    return found


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    folder = FOLDER / "speech_tokenizer"
    oracle = Oracle(FOLDER, seeded_model.fill(vocoder_in(folder), folder, "decoder."))
    scripts = [script(oracle, *settings) for settings in SCRIPTS]
    expected = {
        "scripts": scripts,
        "reply": reply(oracle),
        "endings": endings(oracle, scripts),
    }
    stored.write("qwen3/tts/expected.json", expected)


if __name__ == "__main__":
    main()
