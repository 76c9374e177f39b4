"""Compares one step of fine-tuning with timm's, on the published weights and a folder of photographs.

    pip install . timm
    python benches/fine_tuning_oracle.py DATA

The library takes one step of plain SGD in f32, so the change of its weights is its gradient. timm gets the same batch
and last layer, in f64. Each figure is the length of the difference over that of timm's result.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from command import siamlda
from siamlda import _native
from siamlda._compute import Compute
from siamlda.torch import Network

WEIGHTS = {"mobilenetv4-small": "mobilenetv4_conv_small.e2400_r224_in1k", "resnet18": "resnet18.a1_in1k"}
RATE = 1.0
# The first step of Nesterov's momentum is this many gradients long.
FIRST_STEP = 1.9
LONGEST_GRADIENT = 5.0
OUR_NAMES = {"bias": "bias", "running_mean": "mean", "running_var": "variance"}


def in_their_layout(ours: dict[str, Tensor], name: str, theirs: Tensor) -> Tensor:
    layer, part = name.rsplit(".", 1)
    if theirs.ndim == 4:
        return ours[f"{layer}.filter"].permute(3, 2, 0, 1).double()
    return ours[f"{layer}.{OUR_NAMES.get(part, 'gain')}"].double()


def error(ours: list[Tensor], theirs: list[Tensor]) -> float:
    found, expected = (torch.cat([tensor.detach().flatten() for tensor in side]) for side in (ours, theirs))
    return float((found - expected).norm() / expected.norm())


def compare(name: str, data: Path, folder: Path) -> dict[str, float]:
    flags = [str(data), f"--backbone={name}", "--fine-tune", "--optimizer=sgd", f"--lr={RATE}", "--img-size=96"]
    flags += [f"--set={pair}" for pair in ("steps=1", "weight_decay=0", f"head_lr={RATE}", "mirror_view=false")]
    siamlda("train", *flags, "--precision=f32", "--out", folder / "stepped")
    stepped = load_file(folder / "stepped/model.safetensors")

    compute = Compute()
    command = _native.TrainCommand([*flags, "--out", str(folder / "unstarted")], "")
    session = _native.Session.lead(command.training(compute), compute)
    start = torch.from_numpy(session.restore(compute)[0]).double()
    inputs, outputs = json.loads(session.plan())["layout"]["nodes"][-1]["weight"]["shape"]
    last_layer = start[-(inputs + 1) * outputs :].view(inputs + 1, outputs).requires_grad_()
    pixels, labels = session.batch(0, 0, 1)

    body: nn.Module = timm.create_model(WEIGHTS[name], pretrained=True, num_classes=0, global_pool="max").double()
    # Fine-tuning leaves out the layer that MobileNetV4 has after its pooling.
    body.conv_head = body.norm_head = nn.Identity()
    descriptors = body(torch.from_numpy(pixels).double().permute(0, 3, 1, 2)) @ last_layer[:-1] + last_layer[-1]
    slopes = session.loss(0, np.ascontiguousarray(descriptors.detach().numpy()), labels)[1]
    torch.autograd.backward(descriptors, torch.from_numpy(slopes))
    nn.utils.clip_grad_norm_([*body.parameters(), last_layer], LONGEST_GRADIENT)
    ours = [(old - in_their_layout(stepped, key, old)) / (FIRST_STEP * RATE) for key, old in body.named_parameters()]
    gradient = error(ours, [tensor.grad for tensor in body.parameters() if tensor.grad is not None])

    state = {key: old for key, old in body.state_dict().items() if old.is_floating_point()}
    body.load_state_dict({key: in_their_layout(stepped, key, old) for key, old in state.items()}, strict=False)
    siamlda("embed", folder / "stepped", data, "--precision=f32", "--out", folder / "ours.npy")
    network = Network(folder / "stepped")
    features = body.eval()(((network.prepare(data)[:32] - network.centre) * network.scale).double())
    expected = features @ stepped["linear.0.weight"].double() + stepped["linear.0.bias"]
    return {"gradient": gradient, "outputs": error([torch.from_numpy(np.load(folder / "ours.npy")[:32])], [expected])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for name in WEIGHTS:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({"backbone": name} | compare(name, data, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
