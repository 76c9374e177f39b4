"""Makes the small files of format 3 that the tests open, and records their answers: a model with an eight-bit
transformer, one with a ResNet, and an index of the bare transformer.

    python tools/make_v3_fixture.py target/release/siamlda

Its answers are what later releases keep, so do not run it again for this format version.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from make_v2_fixture import halves_and_spots, siamlda
from safetensors.numpy import save_file

FIXTURES = Path(__file__).resolve().parents[1] / "crates/cli/tests/fixtures/v3"
WIDTH = 64
Shapes = dict[str, tuple[int, ...]]


def dinov2_shapes() -> Shapes:
    """One layer with one head, for 3 × 3 patches of 4 pixels."""
    layers: Shapes = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 4, 4), "layernorm": (WIDTH,)}
    for name in [f"attention.{part}_proj" for part in "qkvo"] + ["mlp.fc1", "mlp.fc2"]:
        layers[f"encoder.layer.0.{name}"] = (WIDTH, WIDTH)
    shapes: Shapes = {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 10, WIDTH)}
    for nth in (1, 2):
        layers[f"encoder.layer.0.norm{nth}"] = (WIDTH,)
        shapes[f"encoder.layer.0.layer_scale{nth}.lambda1"] = (WIDTH,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def resnet_shapes() -> Shapes:
    """A ResNet-10 with four channels."""
    layers = [("conv1", "bn1", 3, 7)]
    for block in (f"layer{stage}.0" for stage in range(1, 5)):
        layers += [(f"{block}.conv{nth}", f"{block}.bn{nth}", 4, 3) for nth in (1, 2)]
        if block != "layer1.0":
            layers.append((f"{block}.downsample.0", f"{block}.downsample.1", 4, 1))
    shapes: Shapes = {}
    for conv, norm, inputs, kernel in layers:
        shapes[f"{conv}.weight"] = (4, inputs, kernel, kernel)
        shapes |= {f"{norm}.{part}": (4,) for part in ("weight", "bias", "running_mean", "running_var")}
    return shapes


def write_weights(shapes: Shapes, path: Path) -> None:
    rng = np.random.default_rng(0)

    def values(shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(0.5, 1, shape) if len(shape) == 1 else rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    save_file({name: values(shape).astype(np.float32) for name, shape in shapes.items()}, path)


def main() -> None:
    FIXTURES.mkdir(exist_ok=True)
    np.save(FIXTURES / "queries", halves_and_spots(4, seed=1)["x"])
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        train = halves_and_spots(200, seed=0)
        np.savez(work / "train", x=train["x"], y=train["y"])
        np.save(work / "gallery", train["x"][:8])
        write_weights(dinov2_shapes(), work / "dinov2.safetensors")
        write_weights(resnet_shapes(), work / "resnet.safetensors")
        # The precision f32 would keep the transformer's weights in f32.
        training = "train train.npz --arch lda --img-size 12 --set several_depths"
        for words in [
            f"{training}=false --backbone dinov2.safetensors --out dinov2",
            f"{training}=true --backbone resnet.safetensors --out resnet",
            "index dinov2.safetensors gallery.npy --img-size 12 --out index.safetensors",
        ]:
            subprocess.run([Path(sys.argv[1]).resolve(), *words.split()], cwd=work, check=True)
        shutil.copy(work / "index.safetensors", FIXTURES)
        for model in ("dinov2", "resnet"):
            shutil.copy(work / model / "model.safetensors", FIXTURES / f"{model}.safetensors")
            answers = siamlda(f"predict {model}.safetensors queries.npy --top-k 3 --unknown-score", FIXTURES)
            (FIXTURES / f"{model}-predict.csv").write_text(answers)
    (FIXTURES / "search.csv").write_text(siamlda("search index.safetensors queries.npy --top-k 2", FIXTURES))


if __name__ == "__main__":
    main()
