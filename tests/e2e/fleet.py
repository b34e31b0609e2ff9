"""Servers on several loopback addresses, one DNS name for them, and docker/haproxy.cfg."""

import csv
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager

from harness import TAKT, Server, eventually, program, services
from monitoring import DOCKER

ADDRESSES = ["127.0.0.2", "127.0.0.3", "127.0.0.4"]
NAME = "takt.test"


class Replica(Server):
    """Like a pod, it has an address of its own and the same ports as the others."""

    def __init__(self, folder, host, ports, arguments):
        self.log_path, self.ca_cert, self.expected_exit = folder / f"{host}.log", None, 0
        self.arguments = [*arguments, f"--host={host}"]
        self.ports = ports

    def start(self):
        ports = [f"--port={self.ports[0]}", f"--grpc-port={self.ports[1]}"]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([TAKT, "serve", *self.arguments, *ports], stderr=log)
        self.connect()
        self.await_log("ready in")
        self.ports = [address.split(":")[1] for address in (self.http_address, self.address)]


@contextmanager
def replicas(folder, *arguments):
    with ExitStack() as stack:
        started = []
        for host in ADDRESSES:
            replica = Replica(folder, host, started[0].ports if started else [0, 0], arguments)
            stack.enter_context(replica).start()
            started.append(replica)
        yield started
        # Together, so that there is one drain delay to wait for and not three.
        for replica in started:
            replica.process.terminate()
        for replica in started:
            replica.process.wait(120)


class NameHandler(socketserver.BaseRequestHandler):
    def handle(self):
        query, sender = self.request
        # After the 12 bytes of the header come the name, a zero, the type and the class.
        question = query[12 : query.index(b"\0", 12) + 5]
        addresses = ADDRESSES if question[-4:-2] == b"\0\1" else []
        header = query[:2] + struct.pack(">5H", 0x8580, 1, len(addresses), 0, 0)
        # A pointer to the question's name, type A, class IN, a life of 60 s, and four bytes.
        record = struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4)
        answers = b"".join(record + socket.inet_aton(address) for address in addresses)
        sender.sendto(header + question + answers, self.client_address)


@contextmanager
def name_server():
    """Answers as the DNS of a headless Service does. Yields its address."""
    with socketserver.UDPServer(("127.0.0.1", 0), NameHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class Front(Server):
    """The harness's clients, pointed at a port of HAProxy."""

    def __init__(self, http_address, address=None):
        self.http_address, self.address, self.ca_cert = http_address, address, None
        if address:
            self.channel = self.new_channel()
            self.stub = services.InferenceServiceStub(self.channel)


class Balancer(Front):
    def __init__(self, addresses):
        super().__init__(addresses["HTTP"], addresses["GRPC"])
        self.stats = Front(addresses["STATS"])

    def await_servers(self, count):
        def up():
            rows = csv.DictReader(self.stats.get("/;csv")[1].splitlines())
            return [
                row
                for row in rows
                if row["svname"].startswith("takt")
                and row["check_status"].endswith("L7OK")
                and row["status"] == "UP"
            ]

        eventually(lambda: len(up()) == 2 * count)  # once for each protocol


@contextmanager
def balancing(folder, dns, servers):
    with ExitStack() as stack:
        listeners = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for name in ("HTTP", "GRPC", "STATS")
        }
        env = {f"{name}_BIND": f"fd@{each.fileno()}" for name, each in listeners.items()}
        env["HTTP_PORT"], env["GRPC_PORT"] = servers[0].ports
        env |= {"NAMESERVER": dns, "REPLICAS": NAME}
        log = stack.enter_context((folder / "haproxy.log").open("w"))
        command = [program("haproxy"), "-db", "-f", DOCKER / "haproxy.cfg"]
        descriptors = [each.fileno() for each in listeners.values()]
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, pass_fds=descriptors)
        stack.enter_context(process)
        stack.callback(process.kill)
        addresses = {name: f"127.0.0.1:{each.getsockname()[1]}" for name, each in listeners.items()}
        for listener in listeners.values():
            listener.close()
        balancer = Balancer(addresses)
        stack.callback(balancer.channel.close)
        balancer.await_servers(len(servers))
        yield balancer
