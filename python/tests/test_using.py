"""Using a trained model: the types of its labels and of its errors, and folders."""

import shutil

import numpy as np
import pytest
from support import command

from siamlda import Index, SiameseLDA, errors


def blobs(seed):
    y = np.arange(120) % 3 * 10
    return np.random.default_rng(seed).normal(y[:, None], 1, (120, 4)).astype(np.float32), y


def test_integer_labels_outlive_the_commands_that_rewrite_a_file(tmp_path):
    model = SiameseLDA(arch="lda").fit(*blobs(0))
    model.save(tmp_path / "model")
    model.index(*blobs(0)).save(tmp_path / "index")
    X, y = blobs(1)
    np.savez(tmp_path / "new.npz", x=X, y=y)
    command("calibrate", tmp_path / "model", tmp_path / "new.npz", "--out", tmp_path / "again")
    command("index", tmp_path / "model", tmp_path / "new.npz", "--out", tmp_path / "index", "--add")
    for labels in SiameseLDA.load(tmp_path / "again").predict(X), Index.load(tmp_path / "index").search(X).labels[:, 0]:
        assert labels.dtype == y.dtype and (labels == y).all()


def test_a_failure_has_its_own_type_and_is_still_a_value_error(tmp_path):
    X, y = blobs(0)
    model = SiameseLDA(arch="lda").fit(X, y)
    model.save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    version = f":{model.info_['format_version']}".encode()
    (tmp_path / "new").write_bytes(content.replace(b'format_version\\"' + version, b'format_version\\":9'))
    (tmp_path / "cut").write_bytes(content[:-1])
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    (tmp_path / "empty").mkdir()
    for kind, call in [
        (errors.SettingError, lambda: SiameseLDA(lr=-1).fit(X, y)),
        (errors.DataError, lambda: SiameseLDA().fit(tmp_path / "empty")),
        (errors.ImageError, lambda: model.predict([tmp_path / "cut.png"])),
        (errors.DamagedFileError, lambda: SiameseLDA.load(tmp_path / "cut")),
        (errors.TooNewError, lambda: SiameseLDA.load(tmp_path / "new")),
        (errors.UncalibratedError, lambda: model.passed(X)),
    ]:
        with pytest.raises(ValueError) as raised:
            call()
        assert raised.type is kind, raised.value


def test_a_folder_that_is_added_again_keeps_its_rows(photos, trained, tmp_path):
    index = SiameseLDA.load(trained).index(photos)
    rows = len(index)
    assert len(index.add(photos)) == rows
    assert len(index.add(shutil.copytree(photos, tmp_path / "copy"))) == 2 * rows
    assert len(set(index.search(next(photos.glob("*/*.png")), k=9, distinct=True).labels[0])) == 3
