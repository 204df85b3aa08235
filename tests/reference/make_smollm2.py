"""Writes smollm2.json: a conversation, its prompt tokens and their last logits.

Needs jinja2, torch and transformers:

    python tests/reference/make_smollm2.py
"""

import stored
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Digits, multi-byte characters and a leading newline are where tokenizers differ.
MESSAGES = [
    {"role": "system", "content": "You are a voice assistant. Answer in one sentence."},
    {"role": "user", "content": "A café in Zürich charges €12.50 — is that a lot?"},
    {"role": "assistant", "content": "\nIt's about 35% more than in 東京 🙂"},
    {"role": "user", "content": "Thanks!  What is the capital of France?"},
]


def main() -> None:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="eager"
    )
    tokens = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_dict=False
    )
    logits = stored.excerpts(model(torch.tensor([tokens])).logits[0, -4:])
    stored.write(
        "smollm2.json", {"messages": MESSAGES, "tokens": tokens, "logits": logits}
    )


if __name__ == "__main__":
    main()
