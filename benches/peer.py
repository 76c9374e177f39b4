"""The other side of `speed.py`. A worker warms up, prints a line, and then times one step for each line it reads."""

import argparse
import sys
import time
from collections.abc import Callable


def torch_training(options: argparse.Namespace) -> Callable[[], object]:
    import torch

    from torch_network import INPUTS, Muon, kl_loss, named_network

    torch.set_num_threads(options.threads)
    network = named_network(options.arch, options.dropout)
    torch.nn.Module.to(network, memory_format=torch.channels_last)
    forward = torch.compile(network) if options.compile else network
    optimizer = (
        Muon(network, torch.bfloat16 if options.bf16 else torch.float32)
        if options.muon
        else torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, nesterov=True, weight_decay=5e-4, fused=True)
    )
    # The batch is ready-made: PyTorch is not charged for sampling or augmentation.
    images = torch.randn(options.batch, *INPUTS[options.arch]).contiguous(memory_format=torch.channels_last)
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
    starts = range(0, options.batch, options.chunk)
    return lambda: [session.run(None, {graph_input.name: images[at : at + options.chunk]}) for at in starts]


def write_files(options: argparse.Namespace) -> None:
    """The network as FILE for ONNX Runtime, and as FILE.pt for `predict_once`."""
    import torch

    from torch_network import INPUTS, named_network

    network = named_network(options.arch).eval()
    example, axes = (torch.zeros(2, *INPUTS[options.arch]),), {"image": {0: "batch"}}
    torch.onnx.export(network, example, options.file, input_names=["image"], dynamic_axes=axes, dynamo=False)
    torch.save(network.state_dict(), f"{options.file}.pt")


def predict_once(options: argparse.Namespace) -> None:
    import numpy as np
    import torch
    from PIL import Image

    from torch_network import named_network

    with torch.device("meta"):
        network = named_network(options.arch).eval()
    network.load_state_dict(torch.load(f"{options.file}.pt", mmap=True), assign=True)
    pixels = torch.from_numpy(np.atleast_3d(np.array(Image.open(options.image)))).permute(2, 0, 1)[None] / 255
    with torch.inference_mode():
        print(int(network(pixels).argmax()))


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
    parser.add_argument("job", choices=["train", "embed", "write", "predict"])
    parser.add_argument("arch")
    for flag in ["--bf16", "--compile", "--dropout", "--muon"]:
        parser.add_argument(flag, action="store_true")
    for number in ["--batch", "--chunk", "--threads"]:
        parser.add_argument(number, type=int)
    parser.add_argument("--file")
    parser.add_argument("--image")
    options = parser.parse_args()
    if options.job in ("write", "predict"):
        (write_files if options.job == "write" else predict_once)(options)
        return
    serve((torch_training if options.job == "train" else onnx_embedding)(options))


if __name__ == "__main__":
    main()
