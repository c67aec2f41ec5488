"""Runs distilgpt2 with every product of a weight done by `cubepy_matmul`.

It needs `pip install torch transformers`, and downloads the model (350 MB) on its first run.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from cubepy_matmul import bias, linear, matmul

MODEL = "distilbert/distilgpt2"
PROMPT = "The quickest way to multiply two matrices is"


class CubeConv1D(torch.nn.Module):
    """GPT-2's `Conv1D`, a product with `[K, N]` weights. The bias is added in the same kernel."""

    def __init__(self, layer: Conv1D) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return matmul(x, self.weight, epilogue=bias(self.bias))


class CubeHead(torch.nn.Module):
    """The language model's head, with `[N, K]` weights and no bias."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = layer.weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return linear(x, self.weight)


def swap_products(model: torch.nn.Module) -> int:
    """Replaces the model's layers with ours, on the same weights, and counts them."""
    layers = {name: each for name, each in model.named_modules() if isinstance(each, Conv1D)}
    for name, layer in layers.items():
        model.set_submodule(name, CubeConv1D(layer))
    model.lm_head = CubeHead(model.lm_head)
    return len(layers) + 1


@torch.no_grad()
def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    # The checkpoint maps its weights at odd addresses, from which each call would copy them.
    for weight in model.parameters():
        weight.data = weight.data.clone()
    prompt = tokenizer(PROMPT, return_tensors="pt")

    def run() -> tuple[torch.Tensor, str]:
        tokens = model.generate(**prompt, max_new_tokens=12, pad_token_id=tokenizer.eos_token_id)
        return model(**prompt).logits, tokenizer.decode(tokens[0])

    expected, expected_text = run()
    swapped = swap_products(model)
    logits, text = run()

    error = (logits - expected).norm() / expected.norm()
    assert swapped == 25 and error < 1e-5 and text == expected_text
    print(f"{swapped} layers run on cubepy; the logits differ from torch's by {error:.1e}")
    print(text)


if __name__ == "__main__":
    main()
