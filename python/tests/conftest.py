import os
import re

import pytest
from support import CLASSES, SMALL_NETWORK, command, write_folder

# The tests, and the commands that they start, keep out of the user's cache.
os.environ["SIAMLDA_FEATURE_CACHE_MB"] = "0"

# No installation can supply a graphics card, so a test that needs one may always be skipped.
NEEDS_A_GPU = re.compile(r"\b(CUDA|MPS|GPU)\b")


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail what is skipped, unless it needs a GPU")


def fail_if_skipped(report, config):
    if config.getoption("forbid_skips") and report.skipped and not hasattr(report, "wasxfail"):
        file, line, reason = report.longrepr
        if not NEEDS_A_GPU.search(reason):
            report.outcome = "failed"
            report.longrepr = f"{file}:{line}: {reason} (a failure because of --forbid-skips)"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Sees a whole file that is skipped."""
    return fail_if_skipped((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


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
