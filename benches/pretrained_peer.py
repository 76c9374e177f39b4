"""The other side of `pretrained_speed.py`. It answers as `peer.py` does, with timm's networks."""

import argparse
from collections.abc import Callable
from pathlib import Path

from peer import onnx_embedding, serve

TIMM_NAMES = {
    "mobilenetv4-small": "mobilenetv4_conv_small",
    "resnet18": "resnet18",
    "dinov2-small": "vit_small_patch14_dinov2",
}
# `siamlda bench` takes eight classes for a batch of 48.
CLASSES = 8


def torch_training(options: argparse.Namespace) -> Callable[[], object]:
    import timm
    import torch

    from torch_network import kl_loss

    torch.set_num_threads(options.threads)
    network = timm.create_model(TIMM_NAMES[options.arch], num_classes=CLASSES - 1)
    torch.nn.Module.to(network, memory_format=torch.channels_last)
    forward = torch.compile(network) if options.compile else network
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    # The batch is ready-made: PyTorch is not charged for sampling or augmentation.
    images = torch.randn(options.batch, 3, options.size, options.size).contiguous(memory_format=torch.channels_last)
    labels = torch.arange(options.batch) % CLASSES

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            descriptors = forward(images)
        network.zero_grad()
        torch.autograd.backward(kl_loss(descriptors, labels))
        optimizer.step()

    return step


def write_files(options: argparse.Namespace) -> None:
    """Random weights, as FILE for ONNX Runtime and as `model.safetensors` beside it for siamlda.

    DINOv2 also gets `int8.onnx` there. Dynamic quantisation makes convolutions slower, so they are left out of it.
    """
    import timm
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from safetensors.torch import save_file

    name = TIMM_NAMES[options.arch]
    if options.arch == "dinov2-small":
        network = timm.create_model(name, num_classes=0, img_size=options.size).eval()
    else:
        network = timm.create_model(name, num_classes=0).eval()
    example = (torch.zeros(2, 3, options.size, options.size),)
    axes = {"image": {0: "batch"}}
    torch.onnx.export(network, example, options.file, input_names=["image"], dynamic_axes=axes, dynamo=False)
    save_file(network.state_dict(), Path(options.file).with_name("model.safetensors"))
    if options.arch == "dinov2-small":
        quantize_dynamic(options.file, Path(options.file).with_name("int8.onnx"), op_types_to_quantize=["MatMul"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "embed", "write"])
    parser.add_argument("arch", choices=list(TIMM_NAMES))
    for flag in ["--bf16", "--compile"]:
        parser.add_argument(flag, action="store_true")
    for number in ["--batch", "--chunk", "--size", "--threads"]:
        parser.add_argument(number, type=int)
    parser.add_argument("--file")
    options = parser.parse_args()
    if options.job == "write":
        write_files(options)
        return
    serve((torch_training if options.job == "train" else onnx_embedding)(options))


if __name__ == "__main__":
    main()
