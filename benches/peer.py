"""The other side of `speed.py`. A worker warms up, prints a line, and then times one step for each line it reads."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

DINOV2_SIZE = 224


def torch_training(options: argparse.Namespace) -> Callable[[], object]:
    import torch

    from torch_network import INPUTS, Muon, kl_loss, named_network

    torch.set_num_threads(options.threads)
    network = named_network(options.job)
    torch.nn.Module.to(network, memory_format=torch.channels_last)
    forward = torch.compile(network) if options.compile else network
    optimizer = (
        Muon(network, torch.bfloat16 if options.bf16 else torch.float32)
        if options.job == "photo"
        else torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
    )
    # The batch is ready-made: PyTorch is not charged for sampling or augmentation.
    images = torch.randn(options.batch, *INPUTS[options.job]).contiguous(memory_format=torch.channels_last)
    labels = torch.arange(options.batch) % 10

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            descriptors = forward(images)
        network.zero_grad()
        torch.autograd.backward(kl_loss(descriptors, labels))
        optimizer.step()

    return step


def onnx_embedding(options: argparse.Namespace) -> Callable[[], object]:
    import numpy as np
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(options.file, settings, providers=["CPUExecutionProvider"])
    (graph_input,) = session.get_inputs()
    images = np.random.default_rng(0).standard_normal((options.batch, *graph_input.shape[1:]), dtype=np.float32)
    return lambda: session.run(None, {graph_input.name: images})


def write_dinov2(folder: Path) -> None:
    """DINOv2-small with random weights, as `f32.onnx` and `int8.onnx`."""
    import timm
    import torch
    from onnxruntime.quantization import quantize_dynamic

    network = timm.create_model("vit_small_patch14_dinov2", num_classes=0, img_size=DINOV2_SIZE).eval()
    example = (torch.zeros(2, 3, DINOV2_SIZE, DINOV2_SIZE),)
    axes = {"image": {0: "batch"}}
    torch.onnx.export(network, example, folder / "f32.onnx", input_names=["image"], dynamic_axes=axes, dynamo=False)
    # Dynamic quantisation makes convolutions slower, so they are left out of it.
    quantize_dynamic(folder / "f32.onnx", folder / "int8.onnx", op_types_to_quantize=["MatMul"])


def serve(step: Callable[[], object]) -> None:
    """Warms up, then takes a step for each line of input and prints its time."""
    step()
    print("ready", flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        step()
        print(time.perf_counter() - started, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["mnist", "photo", "embed", "write"])
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--file", type=Path, help="the ONNX file to run, or the folder to write")
    options = parser.parse_args()
    if options.job == "write":
        write_dinov2(options.file)
    elif options.job == "embed":
        serve(onnx_embedding(options))
    else:
        serve(torch_training(options))


if __name__ == "__main__":
    main()
