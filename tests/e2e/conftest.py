import json
import os
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

import puppet as puppet_model  # noqa: E402
from harness import TINY, Server  # noqa: E402


def start(stack, folder, *arguments, ready=True, **options):
    server = stack.enter_context(Server(folder, *arguments, **options))
    try:
        server.connect()
        if ready:
            server.await_log("ready in")
    except BaseException:
        server.process.kill()
        raise
    return server


@pytest.fixture
def serve(tmp_path_factory):
    """Starts servers that, after the test, must go idle and then stop cleanly."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: start(
            stack, tmp_path_factory.mktemp("server"), *arguments, **options
        )


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with ExitStack() as stack:
        folder = tmp_path_factory.mktemp("server")
        yield start(stack, folder, TINY, "--device=cpu", "--served-model-name=tiny")


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    with ExitStack() as stack:
        folder = puppet_model.write(tmp_path_factory.mktemp("puppet"))
        yield start(stack, folder, folder, "--device=cpu", "--served-model-name=a/puppet")


@pytest.fixture(scope="session")
def real_model():
    return os.environ.get("TAKT_TEST_MODEL") or pytest.skip("TAKT_TEST_MODEL is not set")


@pytest.fixture
def serve_endless(serve, tmp_path):
    """Random weights with so long a context that a request lasts until the test ends it."""
    config = json.loads((TINY / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 500_000}))
    return lambda *arguments: serve(
        tmp_path, "--device=cpu", "--load-format=dummy", "--threads=1", *arguments
    )
