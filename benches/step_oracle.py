"""Writes the values that `train/tests.rs` compares whole training steps with. PyTorch computes them in f64."""

import copy
from collections.abc import Callable, Iterable
from pathlib import Path

import tomllib
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from torch_network import build, kl_loss

FIXTURES = Path(__file__).parent.parent / "crates/siamlda/src/train/fixtures"
OPTIMIZERS: dict[str, Callable[[list[dict[str, object]]], torch.optim.Optimizer]] = {
    "sgd": lambda groups: torch.optim.SGD(groups, lr=0.01, momentum=0.9, nesterov=True),
    "adamw": lambda groups: torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99)),
}


def flat(network: nn.Module, value: Callable[[Tensor], Tensor | None]) -> Tensor:
    """In siamlda's order and layout. Batch norm's statistics are zero."""
    parts: list[Tensor] = []
    for layer in network.children():
        for parameter in layer.parameters():
            tensor = value(parameter)
            assert tensor is not None
            parts.append(tensor.detach().permute({4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}[tensor.ndim]).flatten())
        if isinstance(layer, nn.BatchNorm2d):
            parts.append(torch.zeros(2 * layer.num_features))
    return torch.cat(parts)


def values(description: Path) -> Iterable[tuple[str, Tensor]]:
    torch.manual_seed(0)
    network = build(tomllib.loads(description.read_text()), (2, 7, 6), 2)
    for parameter in network.parameters():
        if parameter.ndim == 1:
            nn.init.normal_(parameter, 0.4, 0.5)
    network.double()
    labels = torch.arange(24) % 3
    images = (torch.randn(24, 2, 7, 6) + labels[:, None, None, None]).double()
    yield "pixels", images.permute(0, 2, 3, 1)
    yield "weights", flat(network, lambda weight: weight)
    loss = kl_loss(network(images), labels)
    torch.autograd.backward(loss)
    yield "loss", loss.detach()[None]
    yield "gradient", flat(network, lambda weight: weight.grad)
    for name, make in OPTIMIZERS.items():
        trained = copy.deepcopy(network)
        matrices, vectors = ([p for p in trained.parameters() if (p.ndim > 1) == wide] for wide in (True, False))
        optimizer = make([{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}])
        # The schedule of a run of two steps.
        for share in (1.0, 0.5):
            for group in optimizer.param_groups:
                group["lr"] = 0.01 * share
            optimizer.zero_grad()
            torch.autograd.backward(kl_loss(trained(images), labels))
            nn.utils.clip_grad_norm_(trained.parameters(), 5.0)
            optimizer.step()
        yield name, flat(trained, lambda weight: weight)


def main() -> None:
    tensors = {
        f"{description.stem}.{name}": tensor.float().contiguous()
        for description in sorted(FIXTURES.glob("*.toml"))
        for name, tensor in values(description)
    }
    save_file(tensors, FIXTURES / "pytorch_steps.safetensors")


if __name__ == "__main__":
    main()
