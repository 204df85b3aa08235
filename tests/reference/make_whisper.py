"""Writes whisper.json: whisper-tiny's greedy transcript of question.wav.

Needs soundfile, torch and transformers:

    python tests/reference/make_whisper.py
"""

import soundfile
import stored
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

MODEL = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def main() -> None:
    torch.set_grad_enabled(False)
    processor = WhisperProcessor.from_pretrained(MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="eager"
    )
    samples, rate_hz = soundfile.read(stored.QUESTION, dtype="float32")
    audio = processor(samples, sampling_rate=rate_hz, return_tensors="pt")
    features = audio.input_features

    tokenizer = processor.tokenizer
    generated = model.generate(features, language="en", task="transcribe")[0].tolist()
    tokens = tokenizer.convert_tokens_to_ids(PROMPT)
    # Every special token sorts at or after the end token.
    tokens += [token for token in generated if token < tokenizer.eos_token_id]

    logits = model(features, decoder_input_ids=torch.tensor([tokens])).logits[0]
    stored.write("whisper.json", {"tokens": tokens, "logits": stored.excerpts(logits)})
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
