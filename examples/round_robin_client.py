#!/usr/bin/env python3
"""Spreads calls over every server behind one DNS name, such as a headless Service.

pip install grpcio grpcio-tools
python round_robin_client.py dns:///takt-headless.takt.svc.cluster.local:50051

By default a gRPC channel sends all its calls to the first server that answers. It looks the name up
again only when a connection ends, so give the servers a `grpc-max-connection-age`.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import grpc

sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
messages, services = grpc.protos_and_services("takt/v1/inference.proto")

SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    # Pass over servers that are loading or draining.
    "healthCheckConfig": {"serviceName": ""},
    "methodConfig": [
        {
            "name": [{"service": "takt.v1.InferenceService"}],
            # gRPC retries a call only until its first header, so no token can come twice. It waits
            # as long as the server's refusal asks.
            "retryPolicy": {
                "maxAttempts": 3,
                "initialBackoff": "0.1s",
                "maxBackoff": "2s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"],
            },
        }
    ],
    # Stop retrying when most calls fail: that would only add to an overload.
    "retryThrottling": {"maxTokens": 10, "tokenRatio": 0.1},
}


def main() -> int:
    parser = argparse.ArgumentParser(description="Spreads calls over takt servers.")
    parser.add_argument("target", help="dns:///NAME:PORT, or ipv4:ADDRESS:PORT,ADDRESS:PORT")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--calls", type=int, default=6)
    args = parser.parse_args()

    key = os.environ.get("TAKT_API_KEY")
    metadata = (("authorization", f"Bearer {key}"),) if key else ()
    request = messages.GenerateRequest(prompt=args.prompt, max_tokens=8)
    options = [("grpc.service_config", json.dumps(SERVICE_CONFIG)), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(args.target, options) as channel:
        stub = services.InferenceServiceStub(channel)
        try:
            for _ in range(args.calls):
                stream = stub.Generate(request, timeout=300, metadata=metadata)
                print(repr("".join(response.text for response in stream)))
        except grpc.RpcError as error:
            print(f"{error.code().name}: {error.details()}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
