"""Keys, tenants, priorities and TLS."""

import json
import socket
import ssl
import subprocess
from contextlib import closing

import openai
import pytest
from harness import (
    ENDLESS,
    TINY,
    eventually,
    messages,
    program,
    read_events,
    refusal,
    replace,
    run_takt,
    running,
    serving,
)

import grpc

COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "private words", "max_tokens": 1}
TENANTS = """
tenants:
  - {name: a, keys: [s3cret-a, s3cret-a2], max-concurrent-requests: 2, min-priority: -5}
  - {name: b, keys: s3cret-b, min-priority: 3}
"""


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def as_(key):
    return {"metadata": tuple(bearer(key).items())}


@pytest.fixture
def tenants(tmp_path):
    path = tmp_path / "tenants.yaml"
    path.write_text(TENANTS)
    return path


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """Two self-signed certificates for 127.0.0.1, each with its key."""
    folder = tmp_path_factory.mktemp("tls")
    made = [(folder / f"{name}.crt", folder / f"{name}.key") for name in ["ours", "other"]]
    for cert, key in made:
        command = [program("openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={cert.stem}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert]
        subprocess.run(command, check=True, capture_output=True)
    return made


def test_every_route_but_health_and_metrics_needs_the_key(serve, tmp_path):
    flags = ["--api-key=s3cret", "--log-level=debug", f"--request-log={tmp_path}/requests"]
    server = serve(TINY, "--device=cpu", *flags)
    unary = [
        (server.stub.Tokenize, messages.TokenizeRequest(prompt="a")),
        (server.stub.Detokenize, messages.DetokenizeRequest(tokens=[5])),
        (server.stub.GetModelInfo, messages.GetModelInfoRequest()),
    ]
    wrong = [{}, *map(bearer, ["s3cre", "s3crets", "S3CRET"]), {"authorization": "s3cret"}]
    for headers in wrong:
        metadata = tuple(headers.items())
        for method, request in unary:
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                method(request, metadata=metadata)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            server.generate(**SHORT, metadata=metadata)
        for path in [COMPLETIONS, "/v1/chat/completions", "/tokenize", "/detokenize"]:
            assert server.post(path, SHORT, headers)[0] == 401
        for path in ["/v1/models", "/v1/models/a", "/debug/requests"]:
            assert server.get(path, headers)[0] == 401
    assert server.outcomes()["invalid"] == 3 * len(wrong)
    assert server.metric("slo_requests_total", "missed") == 0
    assert (server.get("/health")[0], serving(server, "")) == (200, True)

    for method, request in unary:
        method(request, **as_("s3cret"))
    server.generate(**SHORT, **as_("s3cret"))
    assert server.post(COMPLETIONS, SHORT, {"Authorization": "bearer  s3cret"})[0] == 200
    assert server.openai.with_options(api_key="s3cret").models.list().data
    with pytest.raises(openai.AuthenticationError) as caught:
        server.openai.models.list()
    assert caught.value.code == "invalid_api_key"
    assert "admin-key" in server.get("/debug/requests", bearer("s3cret"))[1]
    eventually(lambda: (tmp_path / "requests").read_text().count("succeeded") == 2)
    written = server.log + (tmp_path / "requests").read_text() + server.get("/metrics")[1]
    assert "s3cre" not in written.lower()
    assert "private" not in written


def test_a_body_without_a_key_is_not_waited_for(serve):
    server = serve(TINY, "--device=cpu", "--api-key=s3cret")
    with closing(server.open_post(COMPLETIONS, b"", {"Content-Length": "1000000"})) as connection:
        reply = connection.getresponse()
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_record_of_requests_needs_the_admin_key(serve, tenants):
    server = serve(TINY, "--device=cpu", "--admin-key=s3cret-admin", f"--tenants={tenants}")
    server.generate(**SHORT, **as_("s3cret-b"))
    assert server.get("/debug/requests", bearer("s3cret-b"))[0] == 401
    status, text = server.get("/debug/requests", bearer("s3cret-admin"))
    assert (status, [entry["tenant"] for entry in json.loads(text)["requests"]]) == (200, ["b"])
    assert "s3cret" not in text
    assert "private" not in text

    only_admin = serve(TINY, "--device=cpu", "--admin-key=s3cret-admin")
    assert only_admin.post(COMPLETIONS, SHORT)[0] == 200
    assert only_admin.get("/debug/requests")[0] == 401


def test_tenants_share_no_cached_prefix_even_across_a_reload(serve, tenants):
    server = serve(TINY, "--device=cpu", f"--tenants={tenants}", "--api-key=s3cret")

    def cached(key):
        return server.generate(ids=[7] * 40, max_tokens=1, **as_(key)).last.usage.cached_tokens

    assert [cached(key) for key in ["s3cret-a", "s3cret-a2", "s3cret"]] == [0, 32, 0]
    reply = server.post(COMPLETIONS, {"prompt": [7] * 40, "max_tokens": 1}, bearer("s3cret-b"))[1]
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0

    replace(tenants, "tenants: [{name: c, keys: s3cret-c}, {name: b, keys: s3cret-b2}]")
    server.await_log("reload applied: 2 tenants")
    assert [cached(key) for key in ["s3cret-c", "s3cret-b2"]] == [0, 32]
    assert refusal(lambda: cached("s3cret-a")).code().name == "UNAUTHENTICATED"

    replace(tenants, "tenants: [{name: c}]")
    server.await_log("reload rejected: .*tenants.yaml:1: a tenant needs keys")
    assert cached("s3cret-c") == 32
    assert "s3cret" not in server.log


def test_config_lists_the_tenants_without_their_keys(tenants):
    shown = run_takt("config", f"--tenants={tenants}", env={"TAKT_API_KEY": "s3cret"}).stdout
    assert "# a: keys 2, max-concurrent-requests 2, min-priority -5, weight 1\n" in shown
    assert "s3cret" not in shown


def test_a_tenant_at_its_limit_is_refused_alone(serve_endless, tenants):
    server = serve_endless(f"--tenants={tenants}")
    first, second = (running(server, **as_(key)) for key in ["s3cret-a", "s3cret-a2"])
    error = refusal(lambda: server.generate(**SHORT, **as_("s3cret-a")))
    assert error.code().name == "RESOURCE_EXHAUSTED"
    assert "max-concurrent-requests" in error.details()
    assert "grpc-retry-pushback-ms" in dict(error.trailing_metadata())
    assert server.post(COMPLETIONS, SHORT, bearer("s3cret-a"))[0] == 429
    assert server.post(COMPLETIONS, {"prompt": ["a"] * 3}, bearer("s3cret-a"))[0] == 400
    assert server.post(COMPLETIONS, SHORT, bearer("s3cret-b"))[0] == 200
    first.cancel()
    eventually(lambda: server.outcomes()["cancelled"] == 1)
    for _ in range(20):  # each outcome frees the place before the client sees it
        assert server.post(COMPLETIONS, SHORT, bearer("s3cret-a"))[0] == 200
        assert server.post(COMPLETIONS, SHORT | {"n": 0}, bearer("s3cret-a"))[0] == 400
    second.cancel()


def test_lower_priorities_go_first_within_each_tenants_bound(serve_endless, tenants):
    server = serve_endless(f"--tenants={tenants}", "--admin-key=admin", "--max-num-seqs=1")
    blocker = running(server, priority=-100, **as_("admin"))
    asked = [("s3cret-b", -50), ("s3cret-a", None), ("s3cret-a", -50)]
    streams = [server.stream(**SHORT, priority=priority, **as_(key)) for key, priority in asked]
    body = SHORT | {"priority": 2}
    with closing(server.open_post(COMPLETIONS, body, bearer("admin"))) as connection:
        eventually(lambda: server.metric("num_requests_waiting") == 4)
        blocker.cancel()
        assert connection.getresponse().status == 200
    assert [len(list(stream)) for stream in streams] == [1, 1, 1]
    ended = json.loads(server.get("/debug/requests", bearer("admin"))[1])["requests"]
    assert [entry["priority"] for entry in ended] == [-100, -5, 0, 2, 3]


def test_both_ports_speak_only_tls(serve_endless, identities):
    (cert, key), (other, _) = identities
    flags = [f"--tls-cert={cert}", f"--tls-key={key}", "--api-key=s3cret"]
    server = serve_endless(*flags, ca_cert=cert)
    body = {"prompt": "a" * 3000, "padding": "x" * 200_000, "max_tokens": 50, "ignore_eos": True}
    with closing(server.new_connection()) as connection:
        for _ in range(2):
            connection.request(
                "POST", COMPLETIONS, json.dumps(body | {"stream": True}), bearer("s3cret")
            )
            assert read_events(connection.getresponse())[-1]["choices"][0]["finish_reason"]
    with closing(server.open_post(COMPLETIONS, ENDLESS, bearer("s3cret"))):
        eventually(lambda: server.metric("num_requests_running") == 1)
    server.await_idle()

    host, port = server.http_address.split(":")
    context = ssl.create_default_context(cafile=cert)
    plain = socket.create_connection((host, int(port)), timeout=60)
    with context.wrap_socket(plain, server_hostname=host, suppress_ragged_eofs=False) as secure:
        secure.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert secure.makefile("rb").read().endswith(b"ready\n")

    for url in [server.url, server.http_url + "/v1"]:
        command = ["complete", "a", "--max-tokens=2", "--url"]
        trusting = [*command, url, f"--ca-cert={cert}"]
        assert run_takt(*trusting, "--api-key=s3cret").returncode == 0
        assert run_takt(*trusting, env={"TAKT_API_KEY": "s3cret"}).returncode == 0
        assert "the key is not valid" in run_takt(*trusting, "--api-key=x").stderr
        for failing in [[url, f"--ca-cert={other}"], [url.replace("s://", "://")]]:
            result = run_takt(*command, *failing, "--api-key=s3cret")
            assert (result.returncode, "is not available" in result.stderr) == (1, True)
    assert "warning: gRPC" not in server.log


def test_a_bad_certificate_or_key_fails_before_the_weights_load(identities, tmp_path):
    (cert, key), (_, other_key) = identities
    locked = tmp_path / "locked.key"
    command = [program("openssl"), "pkey", "-in", key, "-aes128", "-passout", "pass:word"]
    subprocess.run([*command, "-out", locked], check=True)
    for given_cert, given_key, cause in [
        (cert, other_key, "tls-key is not the private key of tls-cert"),
        (cert, locked, "passphrase"),
        (key, key, "tls-cert holds no usable certificate"),
        (cert, "absent.key", 'tls-key "absent.key": No such file'),
        (TINY / "config.json", key, "not in PEM format"),
    ]:
        flags = [f"--tls-cert={given_cert}", f"--tls-key={given_key}", "--port=0", "--grpc-port=0"]
        result = run_takt("serve", TINY, *flags)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
        assert "loading" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "warning"),
    [([], "anyone who can reach 0.0.0.0"), (["--api-key=s3cret"], "unencrypted")],
)
def test_listening_beyond_loopback_warns_of_what_is_missing(tmp_path, flags, warning):
    # The empty folder ends the server as soon as it has opened its ports.
    common = ["serve", tmp_path, "--device=cpu", "--port=0", "--grpc-port=0", *flags]
    assert warning in run_takt(*common, "--host=0.0.0.0").stderr
    assert warning not in run_takt(*common).stderr
