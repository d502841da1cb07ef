"""ImageNet weights for TransUNet's Transformer layers."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from radioloom.errors import InputError
from radioloom.models.transunet import TransUNet

# Each of our layers, and those of Hugging Face's ViT that it is stacked from.
_PARTS = {
    "norm": ("layernorm_before",),
    "query": ("attention.attention.query",),
    "key_value": ("attention.attention.key", "attention.attention.value"),
    "out": ("attention.output.dense",),
    "perceptron.0": ("layernorm_after",),
    "perceptron.1": ("intermediate.dense",),
    "perceptron.3": ("output.dense",),
}


def load_vit(learner: nn.Module, file: Path) -> None:
    """Set the Transformer layers and the position embedding from a ViT's model.safetensors."""
    (network,) = (module for module in learner.modules() if isinstance(module, TransUNet))
    layers = len(list(network.transformer.children())) - 1
    sources = {str(layers): ["layernorm"]} | {
        f"{layer}.{ours}": [f"encoder.layer.{layer}.{name}" for name in theirs]
        for layer in range(layers)
        for ours, theirs in _PARTS.items()
    }
    try:
        found = {name.removeprefix("vit."): values for name, values in load_file(file).items()}
        network.transformer.load_state_dict(
            {
                f"{ours}.{kind}": torch.cat([found[f"{name}.{kind}"] for name in theirs])
                for ours, theirs in sources.items()
                for kind in ("weight", "bias")
            }
        )
        # The first position is the class token's.
        patches = found["embeddings.position_embeddings"][:, 1:].mT
        grid = torch.unflatten(patches, 2, (round(patches.shape[2] ** 0.5), -1))
        with torch.no_grad():
            network.position.copy_(
                nn.functional.interpolate(grid, network.position.shape[2:], mode="bilinear")
            )
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(
            f"vit_weights: {file} is not the model.safetensors of a ViT-Base, such as "
            f"google/vit-base-patch16-224 ({str(error)[:200]})."
        ) from None
