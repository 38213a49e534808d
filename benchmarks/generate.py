"""Greedy generation against transformers': python -m benchmarks.generate --help"""

from functools import partial
from typing import Any

import torch
from jsonargparse import auto_cli

import vitmae
from vit.runtime.device import pick_device

from .race import OURS, Work, publish, race

PROMPT = "The committee met on Tuesday to decide whether the old bridge over the river should be"


def ours(model: str, tokens: int) -> Work:
    loaded = vitmae.load_language_model(model)
    return lambda: "".join(vitmae.generate(loaded, PROMPT, tokens, temperature=0))


def theirs(model: str, tokens: int) -> Work:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    peer = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(pick_device())
    tokenizer = AutoTokenizer.from_pretrained(model)

    def generate() -> str:
        inputs = tokenizer(PROMPT, return_tensors="pt").to(peer.device)
        settings = {"max_new_tokens": tokens, "pad_token_id": tokenizer.eos_token_id}
        (ids,) = peer.generate(**inputs, **settings, do_sample=False)
        return tokenizer.decode(ids[inputs.input_ids.shape[1] :])

    return generate


def logit_gaps(model: str) -> dict[str, dict[str, float]]:
    """The greatest differences from transformers' logits in fp32: ours, and its own in fp64."""
    from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

    loaded = vitmae.load(model)
    kind = AutoModelForMaskedLM if loaded.config.is_masked else AutoModelForCausalLM
    peer, exact, gaps = kind.from_pretrained(model), kind.from_pretrained(model).double(), {}
    for name, text in {"a sentence": PROMPT, "the same, eight times": PROMPT * 8}.items():
        ids = torch.tensor([loaded.vocabulary.encode(text)])
        with torch.no_grad():
            found, expected = {OURS: loaded(ids), "fp64": exact(ids).logits}, peer(ids).logits
        gaps[name] = {who: (logits - expected).abs().max().item() for who, logits in found.items()}
    return gaps


def run(
    model: str = "openai-community/gpt2",
    masked: str = "google-bert/bert-base-uncased",
    tokens: int = 64,
    rounds: int = 5,
) -> dict[str, Any]:
    """Tokens a second from text to text in fp32, and whether the two libraries agree.

    Args:
        model: A GPT-2 on the Hub.
        masked: A BERT, whose logits are compared too.
        tokens: To generate.
        rounds: Turns that each contender takes.
    """
    builders = {OURS: partial(ours, model, tokens), "transformers": partial(theirs, model, tokens)}
    agreement = {
        "same_text": len({build()() for build in builders.values()}) == 1,
        "logit_gaps": {name: logit_gaps(name) for name in (model, masked)},
    }
    return agreement | race(builders, tokens, pick_device(), rounds, warm_ups=1)


if __name__ == "__main__":
    publish(auto_cli(run))
