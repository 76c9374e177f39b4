"""Fine-tunes MobileNetV4-small with softmax in PyTorch, as a user of timm would, for a given CPU time.

    pip install timm
    python benches/photographs_peer.py SET --seconds 100 [--rates 0.0005 0.001 0.002]

With several rates, each first trains without a fifth of `train`, and the best on that fifth is used. All of the time
goes to the final run's steps: the search, decoding and scoring are not counted.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

WEIGHTS = "mobilenetv4_conv_small.e2400_r224_in1k"
AREA = 128 * 128
BATCH = 48
SMALLEST_CROP = 0.6
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

Labelled = tuple[Tensor, Tensor]


def input_size(folder: Path) -> tuple[int, int]:
    """Width and height, as siamlda chooses them for fine-tuning."""
    width, height = np.median([Image.open(path).size for path in folder.glob("*/*")], axis=0)
    scale = min(2.0, (AREA / (width * height)) ** 0.5)
    return 32 * max(1, round(width * scale / 32)), 32 * max(1, round(height * scale / 32))


def load(folder: Path, size: tuple[int, int]) -> Labelled:
    classes = sorted(path.name for path in folder.iterdir())
    paths = sorted(folder.glob("*/*"))
    images = [Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC) for path in paths]
    pixels = np.stack([np.asarray(image) for image in images])
    labels = [classes.index(path.parent.name) for path in paths]
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.tensor(labels)


def normalised(images: Tensor) -> Tensor:
    return ((images / 255 - MEAN) / STD).contiguous(memory_format=torch.channels_last)


def augmented(images: Tensor) -> Tensor:
    """Random crops and flips."""
    _, _, height, width = images.shape
    crops = []
    for image in images:
        share = np.random.uniform(SMALLEST_CROP, 1)
        rows, columns = int(share * height), int(share * width)
        top, left = np.random.randint(height - rows + 1), np.random.randint(width - columns + 1)
        crop = image[None, :, top : top + rows, left : left + columns]
        crop = functional.interpolate(crop, (height, width), mode="bilinear")
        crops.append(crop.flip(3) if np.random.rand() < 0.5 else crop)
    return normalised(torch.cat(crops))


@torch.no_grad()
def describe(network: Any, images: Tensor, bf16: bool) -> tuple[Tensor, Tensor]:
    """Logits and features, averaged with the mirror image's."""
    network.eval()
    features = []
    for batch in torch.split(images, BATCH):
        with torch.autocast("cpu", enabled=bf16):
            maps = [network.forward_features(normalised(view)) for view in (batch, batch.flip(3))]
            views = [network.forward_head(one, pre_logits=True).float() for one in maps]
        features.append(torch.stack(views).mean(0))
    joined = torch.cat(features)
    return network.classifier(joined), joined


def fine_tune(data: Labelled, rate: float, seconds: float, bf16: bool) -> tuple[nn.Module, int]:
    images, labels = data
    torch.manual_seed(0)
    np.random.seed(0)
    network = timm.create_model(WEIGHTS, pretrained=True, num_classes=int(labels.max()) + 1)
    network.to(memory_format=torch.channels_last)
    # timm's start for a classifier is far too large when there are few classes.
    for tensor in network.classifier.parameters():
        nn.init.zeros_(tensor)
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.05, fused=True)
    started = time.process_time()
    steps = 0
    while (done := (time.process_time() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(20 * done + 0.05, (1 - done) / 0.95)
        rows = torch.randperm(len(labels))[:BATCH]
        with torch.autocast("cpu", enabled=bf16):
            logits = network(augmented(images[rows]))
        optimizer.zero_grad()
        torch.autograd.backward(functional.cross_entropy(logits.float(), labels[rows], label_smoothing=0.1))
        optimizer.step()
        steps += 1
    return network, steps


def map_at_r(descriptors: Tensor, labels: Tensor) -> float:
    distances = torch.cdist(descriptors, descriptors).fill_diagonal_(torch.inf)
    hits = labels[distances.argsort(1)] == labels[:, None]
    relevant = labels.bincount()[labels, None] - 1
    ranks = torch.arange(1, len(labels) + 1)
    precisions = hits.cumsum(1) / ranks * (hits & (ranks <= relevant))
    return float((precisions.sum(1) / relevant[:, 0].clamp(min=1)).mean())


def score(network: nn.Module, data: Labelled, bf16: bool) -> dict[str, float]:
    """Retrieval is by whichever is better: the logits, or the features at unit length."""
    images, labels = data
    logits, features = describe(network, images, bf16)
    retrieval = max(map_at_r(rows, labels) for rows in (logits, functional.normalize(features)))
    return {"accuracy": float((logits.argmax(1) == labels).float().mean()), "map_at_r": retrieval}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--seconds", type=float, required=True, help="the CPU time to train for")
    parser.add_argument("--search-seconds", type=float, help="the time for each rate, if it is to be shorter")
    parser.add_argument("--rates", nargs="+", type=float, default=[0.0005, 0.001, 0.002])
    parser.add_argument("--f32", action="store_true", help="for a CPU without bf16")
    options = parser.parse_args()
    torch.set_num_threads(1)
    bf16 = not options.f32
    size = input_size(options.set / "train")
    images, labels = load(options.set / "train", size)
    is_held = torch.arange(len(labels)) % 5 == 0
    tried = {}
    for rate in options.rates if len(options.rates) > 1 else []:
        seconds = options.search_seconds or options.seconds
        network, _ = fine_tune((images[~is_held], labels[~is_held]), rate, seconds, bf16)
        tried[rate] = round(score(network, (images[is_held], labels[is_held]), bf16)["accuracy"], 4)
    rate = max(options.rates, key=lambda rate: tried.get(rate, 0))
    network, steps = fine_tune((images, labels), rate, options.seconds, bf16)
    scores = score(network, load(options.set / "test", size), bf16)
    print(json.dumps({"set": options.set.name, "tried": tried, "rate": rate, "steps": steps} | scores))


if __name__ == "__main__":
    main()
