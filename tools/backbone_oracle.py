"""Writes the features that the backbone tests expect, as torchvision, timm and transformers compute them.

    pip install torchvision timm transformers
    python tools/backbone_oracle.py

The networks are tiny or small, and their weights and images come from a formula that the tests repeat.
"""

import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, resnet18
from transformers import Dinov2Config, Dinov2Model

OUTPUT = Path(__file__).parents[1] / "crates/siamlda/src/model/backbone/oracle.json"
IMAGES = 2
# Of DINOv2's and MobileNet's features, every 32nd is kept.
FEATURE_STEP = 32
MOBILENET_LAYERS = ["blocks.1", "blocks.2", "blocks.3", "blocks.4"]


def pattern(name: str, shape: Sequence[int]) -> Tensor:
    """Irregular values, in a range that suits the tensor's role."""
    seed = sum(byte * place for place, byte in enumerate(name.encode(), start=1))
    i = torch.arange(seed, seed + math.prod(shape))
    values = ((i * i * 31 + i * 17) % 1009 / 504 - 1).reshape(*shape)
    if len(shape) == 1:
        return 1 + values / 2 if name.endswith(("weight", "running_var")) else values / 2
    if name.endswith("weight"):
        return values * 2 / math.sqrt(math.prod(shape[1:]))
    return values


def patterned(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: pattern(name, old.shape) if old.is_floating_point() else old for name, old in tensors.items()}


def images(height: int, width: int) -> Tensor:
    return pattern("images", [IMAGES, height, width, 3]).permute(0, 3, 1, 2)


def tiny_resnet() -> nn.Module:
    """ResNet-18 with 4, 5, 6 and 7 channels, and without its classifier."""
    network: nn.Module = resnet18()
    network.conv1 = nn.Conv2d(3, 4, 7, stride=2, padding=3, bias=False)
    network.bn1 = nn.BatchNorm2d(4)
    network.layer1 = nn.Sequential(BasicBlock(4, 4), BasicBlock(4, 4))
    for stage, width in [(2, 5), (3, 6), (4, 7)]:
        shortcut = nn.Sequential(nn.Conv2d(width - 1, width, 1, stride=2, bias=False), nn.BatchNorm2d(width))
        first = BasicBlock(width - 1, width, stride=2, downsample=shortcut)
        setattr(network, f"layer{stage}", nn.Sequential(first, BasicBlock(width, width)))
    network.fc = nn.Identity()
    network.load_state_dict(patterned(network.state_dict()))
    return network.eval()


def mobilenet() -> nn.Module:
    network: nn.Module = timm.create_model("mobilenetv4_conv_small", num_classes=0)
    network.load_state_dict(patterned(network.state_dict()))
    return network.eval()


def tiny_dinov2() -> nn.Module:
    """Two layers with two heads, made for 3 × 3 patches of 4 pixels."""
    config = Dinov2Config(
        hidden_size=128, num_hidden_layers=2, num_attention_heads=2, mlp_ratio=2, image_size=12, patch_size=4
    )
    # The values depend on the tensors' names in a file, which are not always their names in memory.
    with tempfile.TemporaryDirectory() as folder:
        Dinov2Model(config).save_pretrained(folder)
        weights = Path(folder) / "model.safetensors"
        save_file(patterned(load_file(weights)), weights, metadata={"format": "pt"})
        network: nn.Module = Dinov2Model.from_pretrained(folder)
    return network.eval()


def outputs_of(network: nn.Module, layers: Sequence[str], batch: Tensor) -> list[Tensor]:
    """What these layers give, in the order in which they run."""
    outputs: list[Tensor] = []
    for name in layers:
        network.get_submodule(name).register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
    network(batch)
    return outputs


def mean_and_maximum(maps: Tensor) -> Tensor:
    return torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], 1)


def of_several_depths() -> dict[str, Tensor]:
    stages = outputs_of(tiny_resnet(), ["layer2", "layer3", "layer4"], images(70, 45))
    features = {"resnet several": torch.cat([mean_and_maximum(maps) for maps in stages], 1).flatten()}

    *early, last = outputs_of(mobilenet(), MOBILENET_LAYERS, images(70, 45))
    blocks = [*map(mean_and_maximum, early), last.mean((2, 3))]
    features["mobilenet several"] = torch.cat(blocks, 1).flatten()[::FEATURE_STEP]

    dinov2 = tiny_dinov2()
    states = dinov2(images(9, 20), output_hidden_states=True).hidden_states
    last, middle = (dinov2.get_submodule("layernorm")(states[layer]) for layer in (2, 1))
    blocks = [last[:, 0]]
    for tokens in (last, middle):
        blocks += [tokens[:, 1:].mean(1), tokens[:, 1:].amax(1)]
    features["dinov2 several"] = torch.cat(blocks, 1).flatten()[::FEATURE_STEP]
    return features


@torch.no_grad()
def main() -> None:
    features = {"resnet 70x45": tiny_resnet()(images(70, 45)).flatten()}
    features["mobilenet 70x45"] = mobilenet()(images(70, 45)).flatten()[::FEATURE_STEP]
    dinov2 = tiny_dinov2()
    for height, width in [(12, 12), (9, 20)]:
        class_tokens = dinov2(images(height, width)).pooler_output
        features[f"dinov2 {height}x{width}"] = class_tokens.flatten()[::FEATURE_STEP]
    features |= of_several_depths()
    rounded = {name: [round(value, 5) for value in values.tolist()] for name, values in features.items()}
    OUTPUT.write_text(json.dumps(rounded, indent=1) + "\n")


if __name__ == "__main__":
    main()
