import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("harness")

import puppet as puppet_model  # noqa: E402
from harness import TINY, Server, services  # noqa: E402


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
    return lambda *arguments, **options: serve(
        tmp_path, "--device=cpu", "--load-format=dummy", "--threads=1", *arguments, **options
    )


@pytest.fixture(scope="session")
def left_idle(tmp_path_factory):
    """A future of the HTTP status, the gRPC channel's states and its tokens after 65 s idle."""
    with ExitStack() as stack:
        server = start(
            stack, tmp_path_factory.mktemp("server"), TINY, "--device=cpu", "--threads=1"
        )
        connection = stack.enter_context(closing(server.new_connection()))
        connection.request("GET", "/health")
        connection.getresponse().read()
        server.channel.close()
        pings = [("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_permit_without_calls", 1)]
        server.channel = server.new_channel(*pings, ("grpc.http2.max_pings_without_data", 0))
        server.stub = services.InferenceServiceStub(server.channel)
        server.generate(prompt="a", max_tokens=1)
        states = []
        server.channel.subscribe(states.append)
        given_up = threading.Event()

        def use_later():
            given_up.wait(65)
            connection.request("GET", "/health")
            tokens = server.generate(prompt="a", max_tokens=1).tokens
            return connection.getresponse().status, [state.name for state in states], len(tokens)

        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(use_later)
            given_up.set()


def waits_idle(item):
    return "left_idle" in item.fixturenames


def pytest_collection_modifyitems(items):
    """The connections idle while the other tests run."""
    items.sort(key=waits_idle)


@pytest.fixture(scope="session", autouse=True)
def begin_idling(request):
    if any(map(waits_idle, request.session.items)):
        request.getfixturevalue("left_idle")
