"""Usage: triton_attention.py OUT.ptx

Compiles causal attention with Triton for sm_90a, which needs no GPU, as one kernel for each head
size. Triton chooses the instructions and computes the swizzles in software, independently of the
emulator and of takt's kernels.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# A head's bytes set the swizzle: 32, 64 and 128 bytes, and then two panels of 128.
HEAD_SIZES = (16, 32, 64, 128)
# What triton_test.cpp launches with.
WARPS = 4
SHARED_BYTES = 128 << 10

WGMMA_FROM_REGISTERS = re.compile(r"wgmma\.mma_async\S* \{[^}]*\}, \{")
WGMMA_FROM_SHARED = re.compile(r"wgmma\.mma_async\S* \{[^}]*\}, %rd")


@triton.jit  # type: ignore[untyped-decorator]
def attention(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    tokens: tl.int32,
    scale: tl.float32,
    head_size: tl.constexpr,
) -> None:
    """One head. A block takes 64 rows through their keys, 64 at a time; scores are in base 2."""
    first_row = tl.program_id(0) * 64
    rows = first_row + tl.arange(0, 64)[:, None]
    columns = tl.arange(0, head_size)[None, :]
    query = tl.load(queries + rows * head_size + columns, rows < tokens, 0.0)
    largest = tl.full([64], -float("inf"), tl.float32)
    total = tl.zeros([64], tl.float32)
    weighted = tl.zeros([64, head_size], tl.float32)
    for first_key in range(0, first_row + 64, 64):
        positions = first_key + tl.arange(0, 64)
        offsets = positions[:, None] * head_size + columns
        key = tl.load(keys + offsets, positions[:, None] < tokens, 0.0)
        value = tl.load(values + offsets, positions[:, None] < tokens, 0.0)
        scores = tl.dot(query, tl.trans(key)) * scale
        scores = tl.where(positions[None, :] <= rows, scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        shrink = tl.exp2(largest - new_largest)
        weights = tl.exp2(scores - new_largest[:, None])
        largest = new_largest
        total = total * shrink + tl.sum(weights, 1)
        weighted = tl.dot(weights.to(tl.bfloat16), value, weighted * shrink[:, None])
    tl.store(out + rows * head_size + columns, weighted / total[:, None], rows < tokens)


def compile_for(head_size: int) -> str:
    pointers = ("queries", "keys", "values", "out")
    signature = dict.fromkeys(pointers, "*bf16")
    signature |= {"tokens": "i32", "scale": "fp32", "head_size": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}
    kernel = triton.compile(
        ASTSource(attention, signature, {"head_size": head_size}, aligned),
        GPUTarget("cuda", 90, 32),
        {"num_warps": WARPS, "num_stages": 3},
    )
    ptx = str(kernel.asm["ptx"])
    if not (WGMMA_FROM_REGISTERS.search(ptx) and WGMMA_FROM_SHARED.search(ptx)):
        sys.exit(f"head size {head_size}: Triton did not use both forms of wgmma")
    if kernel.metadata.shared > SHARED_BYTES:
        sys.exit(f"head size {head_size}: Triton needs {kernel.metadata.shared} shared bytes")
    return re.sub(r"\battention(?=\(|_param_)", f"attention_{head_size}", ptx)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"TRITON_CACHE_DIR": cache, "TRITON_DISABLE_LINE_INFO": "1"}
        first, *others = map(compile_for, HEAD_SIZES)
    # The kernels share the first one's header.
    module = first + "".join(ptx[ptx.index(".visible .entry") :] for ptx in others)
    Path(sys.argv[1]).write_text(module)


if __name__ == "__main__":
    main()
