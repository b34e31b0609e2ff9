"""Lists the public names of the running product, a line each."""

import json
import re

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from harness import run_takt

import grpc

# Objects whose keys depend on what happened.
MAPS = {"classes", "errors", "finish_reasons", "missed", "parts", "ttft_parts", "max_gap_parts"}


def message_names(message, scope):
    scope += "." + message.name
    for field in message.field:
        label = "repeated " * (field.label == FieldDescriptorProto.LABEL_REPEATED)
        label += "optional " * field.proto3_optional
        kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)
        yield f"field {scope}.{field.name} = {field.number} {label}{kind}"
    yield from type_names(message.nested_type, message.enum_type, scope)


def type_names(messages, enums, scope):
    for message in messages:
        yield from message_names(message, scope)
    for enum in enums:
        for value in enum.value:
            yield f"enum {scope}.{enum.name}.{value.name} = {value.number}"


def proto_names():
    for name in ("inference", "transfer"):
        serialized = grpc.protos(f"takt/v1/{name}.proto").DESCRIPTOR.serialized_pb
        file = FileDescriptorProto.FromString(serialized)
        yield from type_names(file.message_type, file.enum_type, file.package)
        for service in file.service:
            for rpc in service.method:
                takes = "stream " * rpc.client_streaming + rpc.input_type
                gives = "stream " * rpc.server_streaming + rpc.output_type
                yield f"rpc {file.package}.{service.name}.{rpc.name} {takes} -> {gives}"


def output_of(*arguments, **options):
    done = run_takt(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command_names():
    """Each command's flags. One that takes every setting has the single line for them."""
    settings = set(re.findall(r"^([a-z][\w-]+):", output_of("config"), re.MULTILINE))
    yield from (f"setting {name}" for name in settings)
    settings.remove("config-version")
    commands = output_of("--help").partition("Subcommands:")[2]
    for command in re.findall(r"^  (\w+)", commands, re.MULTILINE):
        yield f"command {command}"
        flags = set(re.findall(r"^  --([\w-]+)", output_of(command, "--help"), re.MULTILINE))
        if flags >= settings:
            yield f"flag {command} --SETTING"
            flags -= settings
        yield from (f"flag {command} --{flag}" for flag in flags)


def metric_names(page):
    kinds = dict(re.findall(r"^# TYPE (\S+) (\w+)", page, re.MULTILINE))
    for name, labels in re.findall(r"^([\w:]+)\{(.*)\} ", page, re.MULTILINE):
        family = name if name in kinds else name.rpartition("_")[0]
        keys = sorted(set(re.findall(r'(\w+)="', labels)) - {"le"})
        yield f"metric {family} {kinds[family]} {','.join(keys)}"


def key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path + "[]")
    if isinstance(value, dict):
        is_map = path.rpartition(".")[2] in MAPS and not path.endswith("timing.parts")
        for key, item in value.items():
            inner = f"{path}.{'*' if is_map else key}".lstrip(".")
            yield inner
            yield from key_paths(item, inner)


def json_names(source, value):
    return (f"key {source} {path}" for path in key_paths(value))


def report_names(*arguments, **options):
    report = json.loads(output_of(*arguments, "--json=-", **options))
    # Runs and classes repeat the top level's figures, and every distribution has the same keys.
    repeated = re.compile(r"(runs\[\]|classes\.\*)\.\w+\.|(?<!ttft_ms)\.(mean|p\d\d|max)$")
    return (name for name in json_names("report", report) if not repeated.search(name))
