import os

import pytest

# The peers report their use to their makers unless told not to. Child processes inherit this.
os.environ.update(ORT_DISABLE_TELEMETRY="1", ORTGENAI_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


def pytest_addoption(parser):
    parser.addoption("--models", action="store_true", help="also run the tests that download or export large models")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--models"):
        for item in items:
            if item.get_closest_marker("models"):
                item.add_marker(pytest.mark.skip(reason="needs --models"))


@pytest.fixture(autouse=True, scope="session")
def private_environment(tmp_path_factory):
    """Keeps the tests away from the user's cache and settings. They share one cache, so equal kernels compile once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMFUSE_CACHE_DIR", os.fspath(tmp_path_factory.mktemp("cache")))
        patch.delenv("SYMFUSE_DUMP_DIR", raising=False)
        patch.delenv("AUTOFUSE_FLAGS", raising=False)
        yield
