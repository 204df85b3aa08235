"""Writes decoders/: a tiny random checkpoint per architecture, with its logits.

Needs torch and transformers:

    python tests/reference/make_decoders.py
"""

import shutil
from typing import Any

import stored
import torch
from transformers import AutoConfig, AutoModelForCausalLM

POSITIONS = 40
COMMON: dict[str, Any] = {
    "vocab_size": 101,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    # Large enough that a default used in its place shows.
    "rms_norm_eps": 0.01,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODERS: dict[str, dict[str, Any]] = {
    "llama3": {
        "model_type": "llama",
        "tie_word_embeddings": False,
        "attention_bias": True,
        "mlp_bias": True,
        # Wavelengths are 6, 14, 29, 63, 135 and 292 positions: two are kept, one is
        # blended and three are stretched.
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 100.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 3.0,
            "original_max_position_embeddings": 48,
        },
    },
    "qwen2": {
        "model_type": "qwen2",
        "tie_word_embeddings": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    },
    "qwen3": {
        "model_type": "qwen3",
        "tie_word_embeddings": True,
        "head_dim": 20,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
    },
}
SHARD_SIZES = {"qwen2": "40KB"}


def randomise(model: torch.nn.Module) -> None:
    """Gives every parameter enough effect that leaving it out moves the logits."""
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight"):
            parameter.uniform_(0.5, 1.5)
        elif name.endswith("bias"):
            parameter.normal_(std=0.3)
        else:
            parameter.normal_(std=1.2 / parameter.shape[1] ** 0.5)


def write(name: str, settings: dict[str, Any]) -> None:
    folder = stored.FOLDER / "decoders" / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    config = AutoConfig.for_model(**COMMON, **settings)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    randomise(model)
    model.save_pretrained(folder, max_shard_size=SHARD_SIZES.get(name, "1GB"))
    (folder / "generation_config.json").unlink()

    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    tokens = torch.randint(config.vocab_size, (1, POSITIONS))
    logits = stored.excerpts(model(tokens).logits[0, -4:])
    stored.write(
        f"decoders/{name}/expected.json",
        {"tokens": tokens[0].tolist(), "logits": logits},
    )


def main() -> None:
    torch.set_grad_enabled(False)
    for name, settings in DECODERS.items():
        write(name, settings)


if __name__ == "__main__":
    main()
