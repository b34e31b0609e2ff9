#!/usr/bin/env python3
"""Streams a completion from a takt server.

pip install grpcio grpcio-tools
python client.py "The capital of France is"
"""

import argparse
import sys
from pathlib import Path

import grpc

# gRPC compiles the contract on import, and looks for it on sys.path. An application would instead
# generate the code once, with `python -m grpc_tools.protoc`.
sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
messages, services = grpc.protos_and_services("takt/v1/inference.proto")


def main() -> int:
    parser = argparse.ArgumentParser(description="Streams a completion from a takt server.")
    parser.add_argument("prompt")
    parser.add_argument("--address", default="127.0.0.1:50051", help="HOST:PORT")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0.0)
    args = parser.parse_args()

    request = messages.GenerateRequest(
        prompt=args.prompt, max_tokens=args.max_tokens, temperature=args.temperature
    )
    with grpc.insecure_channel(args.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            # At the deadline the server stops working on the request too.
            for response in services.InferenceServiceStub(channel).Generate(request, timeout=300):
                print(response.text, end="", flush=True)
        except grpc.RpcError as error:
            print(f"{error.code().name}: {error.details()}", file=sys.stderr)
            return 1
    print()
    usage, timing = response.usage, response.timing
    print(f"{usage.completion_tokens} tokens, TTFT {timing.ttft_ms:.1f} ms", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
