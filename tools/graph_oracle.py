"""Writes PyTorch's outputs and gradient for a small network with every kind of node, which the engine's tests expect.

python tools/graph_oracle.py
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

OUTPUT = Path(__file__).parents[1] / "crates/siamlda/src/net/engine/oracle.safetensors"
IMAGES = 6


def block(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    # Without momentum, the stored statistics stay as they are.
    norm = nn.BatchNorm2d(outputs, momentum=0.0)
    for tensor in (norm.weight, norm.running_var):
        assert tensor is not None
        nn.init.uniform_(tensor, 0.5, 1.5)
    for tensor in (norm.bias, norm.running_mean):
        assert tensor is not None
        nn.init.uniform_(tensor, -0.3, 0.3)
    return nn.Sequential(convolution, norm)


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = block(3, 6, 7, stride=2)
        self.residual = block(6, 6, 3)
        self.strided = block(6, 9, 3, stride=2)
        self.shortcut = block(6, 9, 1, stride=2)
        self.start = block(9, 9, 5, groups=9)
        self.expand = block(9, 20, 1)
        self.middle = block(20, 20, 3, stride=2, groups=20)
        self.project = block(20, 7, 1)
        self.end = block(7, 7, 3, groups=7)
        self.head = block(7, 11, 1)
        self.linear = nn.Linear(11, 4)

    def forward(self, images: Tensor) -> Tensor:
        maps = max_pool2d(self.stem(images).relu(), 3, 2, 1)
        maps = (self.residual(maps) + maps).relu()
        maps = (self.strided(maps).relu() + self.shortcut(maps)).relu()
        maps = self.expand(self.start(maps)).relu()
        maps = self.project(self.middle(maps).relu())
        maps = max_pool2d(self.end(maps).relu() + maps, 2)
        maps = self.head(maps.mean((2, 3), keepdim=True)).relu()
        outputs: Tensor = self.linear(maps.flatten(1))
        return outputs


def flat(tensors: list[Tensor]) -> Tensor:
    """One array with the library's axes: row, column, input, output."""
    axes = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}
    return torch.cat([tensor.permute(axes[tensor.ndim]).flatten() for tensor in tensors])


def main() -> None:
    torch.manual_seed(0)
    network = Network().double()
    # Images that differ in brightness and contrast keep the last batch norm well conditioned.
    pixels = (torch.randn(IMAGES, 45, 38, 3) * torch.rand(IMAGES, 1, 1, 1) + torch.randn(IMAGES, 1, 1, 3)).double()
    slopes = torch.randn(IMAGES, 4).double()
    outputs = network(pixels.permute(0, 3, 1, 2))
    torch.autograd.backward(outputs, slopes)
    tensors = [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
    results = {
        "pixels": pixels,
        "slopes": slopes,
        "weights": flat(tensors),
        "outputs": outputs,
        "gradient": flat([torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in tensors]),
        "inferred": network.eval()(pixels.permute(0, 3, 1, 2)),
    }
    save_file({name: tensor.detach().float().contiguous() for name, tensor in results.items()}, OUTPUT)


if __name__ == "__main__":
    main()
