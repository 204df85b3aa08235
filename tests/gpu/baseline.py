"""Times the parts of Qwen3-Omni or Qwen3-TTS in transformers, on random weights in bf16.

Each figure is the median in milliseconds, for one stream and for a batch, to set beside
Antiphon's step times. They leave out sampling and all work on the host, which flatters
the baseline. transformers has no Qwen3-TTS, so its two stacks run as Qwen3 models of
the same shapes, and its vocoder is not timed. Without a card it runs on the CPU.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS = 7
# About what follows a cached system prompt: 3 s of audio, and the markup around it.
PROMPT_ROWS = 50
MEL_FRAMES = 300
STACK_KEYS = [
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
]

Timings = dict[str, float]


def median_ms(work: Callable[[], object]) -> float:
    """The first round warms up, and is not counted."""
    times = []
    for _ in range(1 + ROUNDS):
        began = time.perf_counter()
        work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - began))
    return round(statistics.median(times[1:]), 2)


def advance(stack: Any, batch: int, rows: int, cache: Any = None) -> Any:
    """Each row is another random one, so that they choose different experts."""
    embeddings = torch.randn(batch, rows, stack.config.hidden_size)
    return stack(inputs_embeds=embeddings, past_key_values=cache, use_cache=True)


def time_stack(name: str, stack: Any, head: Any, batch: int) -> Timings:
    def step(rows: int, cache: Any = None) -> None:
        head(advance(stack, batch, rows, cache).last_hidden_state[:, -1])

    cache = advance(stack, batch, PROMPT_ROWS).past_key_values
    return {
        f"{name} prefill": median_ms(lambda: step(PROMPT_ROWS)),
        f"{name} step": median_ms(lambda: step(1, cache)),
    }


def time_predictor(stack: Any, groups: int, batch: int) -> Timings:
    head = torch.nn.Linear(stack.config.hidden_size, stack.config.vocab_size, False)

    def frame() -> None:
        cache = None
        for rows in [2] + [1] * (groups - 2):
            output = advance(stack, batch, rows, cache)
            head(output.last_hidden_state[:, -1])
            cache = output.past_key_values

    return {"predictor frame": median_ms(frame)}


def omni(folder: Path) -> Callable[[int], Timings]:
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.Qwen3OmniMoeForConditionalGeneration._from_config(
        config
    ).eval()
    # Their classes' names outlast their places, which change between versions.
    parts = {type(module).__name__: module for module in model.modules()}
    encoder, thinker = (
        parts[f"Qwen3OmniMoe{it}"] for it in ("AudioEncoder", "ThinkerTextModel")
    )
    talker, bands = model.talker, encoder.config.num_mel_bins
    groups = talker.config.num_code_groups

    def timings(batch: int) -> Timings:
        mel = torch.randn(bands, batch * MEL_FRAMES)
        lengths = torch.full([batch], MEL_FRAMES)
        codes = torch.randint(config.code2wav_config.codebook_size, (batch, groups, 4))
        return {
            "encoder, 3 s": median_ms(lambda: encoder(mel, lengths)),
            **time_stack("thinker", thinker, model.thinker.lm_head, batch),
            **time_stack("talker", talker.model, talker.codec_head, batch),
            **time_predictor(talker.code_predictor.model, groups, batch),
            "vocoder, 4 frames": median_ms(lambda: model.code2wav(codes)),
        }

    return timings


def tts(talker: dict[str, Any]) -> Callable[[int], Timings]:
    def of_shape(config: dict[str, Any]) -> Any:
        shape = transformers.Qwen3Config(**{key: config[key] for key in STACK_KEYS})
        return transformers.Qwen3ForCausalLM(shape).eval()

    first, others = of_shape(talker), of_shape(talker["code_predictor_config"])
    return lambda batch: {
        **time_stack("talker", first.model, first.lm_head, batch),
        **time_predictor(others.model, talker["num_code_groups"], batch),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--json", type=Path, required=True)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_default_device(DEVICE)
    torch.set_default_dtype(torch.bfloat16)
    config = json.loads((options.folder / "config.json").read_text())
    is_omni = config["model_type"] == "qwen3_omni_moe"
    timings = omni(options.folder) if is_omni else tts(config["talker_config"])
    result = {
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE,
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }
    for batch in (1, options.batch):
        result[f"{batch} at once"] = timings(batch)
        print(batch, "at once:", result[f"{batch} at once"], flush=True)
        options.json.write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
