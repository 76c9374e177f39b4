import pytest
from support import CLASSES, SMALL_NETWORK, command, write_folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("data") / "photos", CLASSES, 80)


@pytest.fixture(scope="session")
def small_network(tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "small.toml"
    path.write_text(SMALL_NETWORK)
    return path


@pytest.fixture(scope="session")
def trained(photos, small_network, tmp_path_factory):
    """A run folder of the command line."""
    out = tmp_path_factory.mktemp("runs") / "photos"
    command("train", photos, "--out", out, "--arch", small_network, "--epochs", 20, "--precision", "f32")
    return out
