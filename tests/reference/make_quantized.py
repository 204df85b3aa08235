"""Writes one small Qwen3-MoE three times in quantized/, each with transformers' logits.

int4 and fp8_compressed are written by the compressed-tensors package, and fp8 has the
layout of Qwen's own -FP8 models. The logits are those of the dequantised weights in
f32, in the format of make_decoders.py. Needs torch, transformers and compressed-tensors:

    python tests/reference/make_quantized.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import seeded
import seeded_model
import stored
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

POSITIONS = 40
BLOCK = 128
LARGEST_FP8 = 448
# One matrix of a fused three is left out too, as published recipes sometimes do.
IGNORED = ["lm_head", "model.layers.0.mlp.gate", "model.layers.1.self_attn.v_proj"]
# A width of 160 ends in a partial block.
CONFIG = Qwen3MoeConfig(
    dtype="bfloat16",
    vocab_size=101,
    hidden_size=160,
    intermediate_size=160,
    num_hidden_layers=2,
    mlp_only_layers=[1],
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=32,
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=32,
    norm_topk_prob=True,
    max_position_embeddings=256,
)

Tensors = dict[str, torch.Tensor]


def original() -> Tensors:
    """Seeded weights whose size changes along both axes, so a wrong scale shows."""
    with tempfile.TemporaryDirectory() as scratch:
        Qwen3MoeForCausalLM(CONFIG).save_pretrained(scratch)
        saved = load_file(Path(scratch) / "model.safetensors")
    tensors = {}
    for name, old in sorted(saved.items()):
        values = torch.from_numpy(seeded.values(name, old.shape))
        if "_proj" in name:
            rows, columns = (torch.linspace(0.5, 1.5, size) for size in old.shape)
            values = values * rows[:, None] * columns
        tensors[name] = values.bfloat16()
    return tensors


def is_linear(name: str, tensor: torch.Tensor) -> bool:
    return tensor.ndim == 2 and "embed" not in name


def as_modules(tensors: Tensors) -> torch.nn.Module:
    """A module for each tensor on disk: transformers fuses the experts in memory."""
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        *path, last, _ = name.split(".")
        parent = root
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, torch.nn.Module())
            parent = getattr(parent, part)
        leaf = torch.nn.Module()
        if is_linear(name, tensor):
            leaf = torch.nn.Linear(tensor.shape[1], tensor.shape[0], bias=False)
        leaf.weight = torch.nn.Parameter(tensor.clone(), requires_grad=False)
        parent.add_module(last, leaf)
    return root


def peaks(weight: torch.Tensor, block: tuple[int, int]) -> torch.Tensor:
    pooled = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)
    return pooled[0]


def by_compressed_tensors(folder: Path, preset: str) -> Tensors:
    """Writes the checkpoint, and returns what the package decompresses it to."""
    model, scheme = as_modules(original()), preset_name_to_scheme(preset, ["Linear"])
    if preset == "W4A16":
        scheme.weights.group_size = 32
    config = QuantizationConfig(config_groups={"group_0": scheme}, ignore=IGNORED)
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            peak = peaks(
                module.weight, (1, 32) if preset == "W4A16" else (BLOCK, BLOCK)
            )
            module.weight_scale.copy_(calculate_qparams(-peak, peak, scheme.weights)[0])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file(model.state_dict(), folder / "model.safetensors")
    compressor.update_config(str(folder))
    # Otherwise it would round each product to the scales' bf16.
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            module.weight_scale.data = module.weight_scale.data.float()
    compressor.decompress_model(model)
    return {name: model.state_dict()[name].float().contiguous() for name in original()}


def in_qwens_layout(folder: Path) -> Tensors:
    """The same. Each block's weight_scale_inv multiplies its values."""
    written, dequantised = original(), original()
    for name, weight in original().items():
        if is_linear(name, weight) and name.removesuffix(".weight") not in IGNORED:
            scales = peaks(weight.float(), (BLOCK, BLOCK)) / LARGEST_FP8
            each = torch.kron(scales, torch.ones(BLOCK, BLOCK))
            each = each[: weight.shape[0], : weight.shape[1]]
            written[name] = (weight / each).to(torch.float8_e4m3fn)
            written[f"{name}_scale_inv"] = scales
            dequantised[name] = written[name].float() * each
    save_file(written, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "modules_to_not_convert": IGNORED,
        "quant_method": "fp8",
        "weight_block_size": [BLOCK, BLOCK],
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    return dequantised


def expected(tensors: Tensors) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        CONFIG.save_pretrained(scratch)
        save_file(tensors, Path(scratch) / "model.safetensors")
        model = seeded_model.open_whole(Qwen3MoeForCausalLM, scratch)
    margins = seeded_model.Margins(model)
    torch.manual_seed(0)
    tokens = torch.randint(CONFIG.vocab_size, (1, POSITIONS))
    logits = stored.excerpts(model(tokens).logits[0, -4:])
    assert margins.least >= seeded_model.LEAST_MARGIN
    print(f"least router margin: {margins.least:.5f}")
    return {"tokens": tokens[0].tolist(), "logits": logits}


def main() -> None:
    torch.set_grad_enabled(False)
    for name, preset in ("int4", "W4A16"), ("fp8_compressed", "FP8_BLOCK"), ("fp8", ""):
        folder = stored.FOLDER / "quantized" / name
        CONFIG.save_pretrained(folder)
        weights = (
            by_compressed_tensors(folder, preset) if preset else in_qwens_layout(folder)
        )
        stored.write(f"quantized/{name}/expected.json", expected(weights))


if __name__ == "__main__":
    main()
