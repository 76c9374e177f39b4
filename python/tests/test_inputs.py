"""Every way to give an image gives the same descriptor."""

import numpy as np
import pytest
from PIL import Image
from support import CLASSES, blobs, pictures

from siamlda import SiameseLDA

IMAGES = pictures(CLASSES, 2, seed=1)[0]


@pytest.fixture(scope="module")
def model(trained):
    return SiameseLDA.load(trained).set_params(precision="f32")


def test_paths_pil_images_and_arrays_agree(model, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(IMAGES))]
    for image, path in zip(IMAGES, paths, strict=True):
        Image.fromarray(image).save(path)
    forms = [
        tmp_path,
        paths,
        np.array([str(path) for path in paths]),
        (Image.open(path) for path in paths),
        [paths[0], Image.fromarray(IMAGES[1]), *IMAGES[2:]],
        IMAGES.transpose(0, 3, 1, 2),
        np.asfortranarray(IMAGES),
        IMAGES / 255,
        (257 * IMAGES.astype(np.uint16)).astype(">u2"),
    ]
    expected = model.transform(IMAGES)
    for form in forms:
        np.testing.assert_array_equal(model.transform(form), expected)
    assert model.transform([IMAGES[0], IMAGES[1, :9, :11, 0]]).shape == (2, 2)


def awkward(kind):
    """An image, and how to save it."""
    colour, alpha = Image.fromarray(IMAGES[0]), Image.fromarray(IMAGES[1, ..., 0])
    if kind.startswith("exif"):
        exif = Image.Exif()
        exif[0x0112] = int(kind[4])
        return colour, {"exif": exif}
    if kind in ("RGBA", "LA"):
        return Image.merge(kind, [*colour.convert(kind[:-1]).split(), alpha]), {}
    if kind == "P":
        return colour.quantize(8), {"transparency": bytes(range(0, 256, 32))}
    if kind == "I;16":
        return Image.fromarray(257 * IMAGES[0, ..., 0].astype(np.uint16)), {}
    return colour.convert(kind), {}


@pytest.mark.parametrize(
    "name", ["exif6.png", "exif7.png", "exif6.tif", "RGBA.png", "LA.png", "P.png", "1.png", "I;16.png", "CMYK.tif"]
)
def test_a_pil_image_is_what_the_decoder_makes_of_its_file(name, model, tmp_path):
    image, options = awkward(name.partition(".")[0])
    image.save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as opened:
        np.testing.assert_array_equal(model.transform(opened), model.transform(tmp_path / name))


@pytest.mark.parametrize(
    ("X", "kind", "reason"),
    [
        ([], ValueError, "no samples"),
        (None, TypeError, "must be a path"),
        (IMAGES.astype(float), ValueError, "not the scale of the training images"),
        (np.full((2, 5, 5), np.nan), ValueError, "images#0: 25 of its values are NaN"),
        (np.zeros((1, 12, 14, 4), np.uint8), ValueError, "if the last one is alpha"),
        (np.zeros((1, 2, 12, 14, 3)), ValueError, "an image is H×W"),
        (np.zeros((3, 5)), ValueError, "the model takes images"),
        (["missing.png"], FileNotFoundError, "missing.png"),
        ([__file__], ValueError, "is not a PNG"),
    ],
)
def test_unusable_samples_are_explained(X, kind, reason, model):
    with pytest.raises(kind, match=reason):
        model.predict(X)


@pytest.mark.parametrize(
    ("y", "reason"),
    [([0, 1], "2 labels for 6"), (["a", None] * 3, "missing values"), (np.array([1, "1"] * 3, object), "mixed types")],
)
def test_unusable_labels_are_explained(y, reason):
    with pytest.raises(ValueError, match=reason):
        SiameseLDA().fit(blobs(count=2)[0], y)
