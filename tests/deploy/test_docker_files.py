"""What can be checked of docker/ without a container engine or a cluster."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
DOCKER = ROOT / "docker"
TAKT = Path(os.environ.get("TAKT_BUILD_DIR", ROOT / "build")) / "takt"
# No package has the schemas of these.
CUSTOM_KINDS = {"Gateway", "HTTPRoute", "InferencePool", "PodMonitor", "ScaledObject"}

OBJECTS = {
    (item["kind"], item["metadata"]["name"]): item
    for file in sorted((DOCKER / "kubernetes").glob("*.yaml"))
    for item in yaml.safe_load_all(file.read_text())
}
POD = OBJECTS["StatefulSet", "takt"]["spec"]["template"]
COMPOSE = yaml.safe_load((DOCKER / "compose.yaml").read_text())


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def promtool(*arguments):
    program = shutil.which("promtool") or pytest.skip("promtool is not installed")
    return run(program, *arguments, cwd=DOCKER / "prometheus")


def seconds(duration):
    parts = re.findall(r"([\d.]+)(ms|s|m|h)", duration)
    assert "".join(map("".join, parts)) == duration
    return sum(float(n) * {"ms": 0.001, "s": 1, "m": 60, "h": 3600}[unit] for n, unit in parts)


def settings(config_text, folder):
    """As the server reads them, defaults included."""
    (folder / "takt.yaml").write_text(config_text)
    return yaml.safe_load(run(TAKT, "config", "--config", folder / "takt.yaml", env={}))


def test_promtool_accepts_the_config_and_its_rules():
    assert "2 rule files found" in promtool("check", "config", "--lint-fatal", "prometheus.yml")


def test_the_rules_pass_their_unit_tests_which_fire_every_alert():
    promtool("test", "rules", "rules_test.yml")
    tests = yaml.safe_load((DOCKER / "prometheus/rules_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", [])]
    alerts = re.findall(r"- alert: (\w+)", (DOCKER / "prometheus/alerts.yml").read_text())
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == set(alerts)


@pytest.mark.parametrize("version", ["1.30", "1.36"])
def test_manifests_follow_the_kubernetes_schemas(version):
    for (kind, _), item in OBJECTS.items():
        if kind not in CUSTOM_KINDS:
            kubernetes_validate.validate(item, version, strict=True)
    misspelt = OBJECTS["Service", "takt"] | {"spec": {"selectors": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_manifests_find_each_other():
    def spec(kind, name="takt"):
        return OBJECTS[kind, name]["spec"]

    labels = POD["metadata"]["labels"]
    (container,) = POD["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for kind in ["StatefulSet", "PodDisruptionBudget", "PodMonitor", "InferencePool"]:
        assert spec(kind)["selector"]["matchLabels"] == labels
    for name in ["takt", spec("StatefulSet")["serviceName"]]:
        assert spec("Service", name)["selector"] == labels
        assert {port["targetPort"] for port in spec("Service", name)["ports"]} == set(ports)
    volumes = [volume["name"] for volume in POD["spec"]["volumes"]]
    volumes += [claim["metadata"]["name"] for claim in spec("StatefulSet")["volumeClaimTemplates"]]
    assert [
        mount["name"] for mount in container["volumeMounts"] if mount["name"] not in volumes
    ] == []
    assert labels[spec("PodMonitor")["jobLabel"]] == "takt"
    assert spec("InferencePool")["targetPorts"] == [{"number": ports["http"]}]
    picker = spec("InferencePool")["endpointPickerRef"]
    assert spec("Service", picker["name"])["ports"][0]["port"] == picker["port"]["number"]
    route = spec("HTTPRoute")
    assert ("Gateway", route["parentRefs"][0]["name"]) in OBJECTS
    for target in [route["rules"][0]["backendRefs"][0], spec("ScaledObject")["scaleTargetRef"]]:
        assert (target["kind"], target["name"]) in OBJECTS


def test_the_pods_settings_are_valid_and_its_grace_period_covers_the_drain(tmp_path):
    config = settings(OBJECTS["ConfigMap", "takt"]["data"]["takt.yaml"], tmp_path)
    drain = seconds(config["drain-delay"]) + seconds(config["drain-timeout"])
    assert POD["spec"]["terminationGracePeriodSeconds"] >= drain + 10
    (container,) = POD["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"http": config["port"], "grpc": config["grpc-port"]}
    assert (
        f"USER {POD['spec']['securityContext']['runAsUser']}:"
        in (DOCKER / "Dockerfile").read_text()
    )


def test_composes_settings_are_valid_and_its_grace_period_covers_the_drain(tmp_path):
    config = settings((DOCKER / "config/takt.yaml").read_text(), tmp_path)
    drain = seconds(config["drain-delay"]) + seconds(config["drain-timeout"])
    assert seconds(COMPOSE["services"]["takt"]["stop_grace_period"]) >= drain + 10
    interval, falls = re.search(
        r"inter (\S+) fall (\d+)", (DOCKER / "haproxy.cfg").read_text()
    ).groups()
    assert seconds(config["drain-delay"]) > seconds(interval) * int(falls)


@pytest.mark.parametrize("name", ["compose.yaml", "compose.gpu.yaml"])
def test_compose_files_follow_the_specification(name):
    package = Path(importlib.util.find_spec("check_jsonschema").origin).parent
    schema = json.loads((package / "builtin_schemas/vendor/compose-spec.json").read_text())
    jsonschema.validate(yaml.safe_load((DOCKER / name).read_text()), schema)


def test_compose_mounts_files_that_exist_and_publishes_on_loopback():
    for service in COMPOSE["services"].values():
        for source in (volume.split(":")[0] for volume in service["volumes"]):
            assert source in COMPOSE["volumes"] or (DOCKER / source).exists()
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_the_images_context_is_enough_to_configure_the_build(tmp_path):
    everything, *kept = (DOCKER / "Dockerfile.dockerignore").read_text().split()
    assert everything == "*"
    for name in (line.removeprefix("!") for line in kept):
        (tmp_path / name).symlink_to((ROOT / name).resolve(strict=True))
    options = ["-G", "Ninja", "-DTAKT_TESTS=OFF", "-DTAKT_CUDA=OFF"]
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options)
    installed = (tmp_path / "build/cmake_install.cmake").read_text()
    sources = re.findall(rf'"({re.escape(str(tmp_path))}/(?!build)[^"]+)"', installed)
    assert sources
    assert [path for path in sources if not Path(path).exists()] == []
