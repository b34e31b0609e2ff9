"""A stage of gpu-check: times PyTorch's attention on the cases that takt's has just run."""

import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Any

SKIPPED = 77
LAUNCHES = 32
COLD_BYTES = 200 << 20  # four times an H100's L2

try:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
except ImportError as error:
    print(f"PyTorch does not load: {error}")
    sys.exit(SKIPPED)


def seconds_for(model: dict[str, int], sequences: int, tokens: int, context: int) -> float:
    """The keys are contiguous, where takt's are paged."""

    def random(heads: int, length: int) -> Any:
        shape = (sequences, heads, length, model["head_size"])
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    kv_heads = model["kv_heads"]
    copies = min(
        LAUNCHES, -(-COLD_BYTES // (4 * sequences * context * kv_heads * model["head_size"]))
    )
    caches = [(random(kv_heads, context), random(kv_heads, context)) for _ in range(copies)]
    queries = random(model["heads"], tokens)

    def trial() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for launch in range(LAUNCHES):
            # Every case is a whole prompt or one token, which sees all the keys.
            torch.nn.functional.scaled_dot_product_attention(
                queries, *caches[launch % copies], is_causal=tokens > 1, enable_gqa=True
            )
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / LAUNCHES

    return min(trial() for _ in range(4))


def main() -> int:
    report = json.loads(Path(sys.argv[1]).read_text())
    rows = report["stages"].get("attention", {}).get("rows", [])
    cases = sorted({(row["sequences"], row["tokens"], row["context"]) for row in rows})
    if not cases or not torch.cuda.is_available():
        print("PyTorch sees no GPU" if cases else "the attention stage gave no cases")
        return SKIPPED
    backends = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
    for case in cases:
        for name, backend in backends.items():
            # A back end may refuse a shape. If all refuse all, the stage fails for want of rows.
            with contextlib.suppress(RuntimeError), sdpa_kernel(backend):
                row = dict(zip(("sequences", "tokens", "context"), case, strict=True))
                row |= {"kernel": f"torch_{name}", "seconds": seconds_for(report["model"], *case)}
                print(json.dumps(row), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
