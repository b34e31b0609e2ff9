"""The machine code of each kernel has the instructions that it was designed around."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("TAKT_BUILD_DIR", "build")
LIBRARY = BUILD / "kernels/cuda/libtakt_kernels_cuda.a"

WIDE_LOAD = r"LDG\.E\.128$"
TO_FP8 = r"F2FP\.SATFINITE\.E4M3"
# Patterns for a kernel's architecture and name, and for instructions that it must then have.
INTENDED = {
    r"sm_90a (decode|tiled)_gemm_kernel<.*false>": [r"HGMMA\.64x\d+x16\.F32\.BF16"],
    r"sm_90a (decode|tiled)_gemm_kernel<.*true>": [r"QGMMA\.64x\d+x32\.F32\.E4M3"],
    r"sm_90a (decode|tiled)_gemm_kernel": [r"UTMALDG\.2D$", r"UTMALDG\.2D\.MULTICAST", "PREEXIT"],
    r"sm_90a tiled_gemm_kernel": ["STSM", "UTMASTG"],
    r"sm_90a tiled_gemm_kernel<GemmTile<128,": ["USETMAXREG"],
    r"sm_90a tiled_gemm_kernel<GemmTile<128, 256, .*false>": [r"HGMMA\.64x256x16"],
    r"sm_90a prefill_attention_kernel": ["HGMMA", r"UTMALDG\.3D", "USETMAXREG", r"MUFU\.EX2"],
    r"sm_90a (add_norm_and_)?quantize_kernel": [WIDE_LOAD, TO_FP8],
    r"sm_[89]0 attention_kernel": [r"HMMA\.16816\.F32\.BF16", r"LDGSTS.*\.128", "LDSM"],
    r"sm_90 attention_kernel": [r"F2FP\.F16\.E4M3"],
    r"sm_90 rotate_and_store_kernel": [TO_FP8],
    r"sm_[89]0 (add_norm|gather_rows|repeat_row|rotate_and_store|sample|swiglu)_": [WIDE_LOAD],
    # The wait of dependent launch.
    r"sm_90": ["ACQBULK"],
}
# Spills, and float atomics, whose order would change the bits.
FORBIDDEN = r"LDL|STL|(ATOM|RED)G?\..*\.(F16|BF16|F32|F64)"


def give_up(reason):
    """A build that demands CUDA, as CI's does, may not pass with its kernels unread."""
    (pytest.fail if os.environ.get("TAKT_CUDA") == "ON" else pytest.skip)(reason)


def tool(name):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    found = shutil.which(name) or shutil.which(name, path=toolkit)
    if found is None:
        give_up(f"{name} is not on PATH: scripts/test installs it with micromamba")
    return found


def disassemble(file):
    """Returns the instructions of each kernel, by its architecture and name."""
    listing = subprocess.check_output([tool("cuobjdump"), "-sass", file], text=True)
    listing = subprocess.check_output(["c++filt"], input=listing, text=True)
    kernels = {}
    for code in listing.split("code for ")[1:]:
        for function in code.split("Function : ")[1:]:
            name = re.sub(r"^void |takt::cuda::|\(anonymous namespace\)::", "", function)
            instructions = re.findall(r"\*/ +(?:@!?\w+ +)?([A-Z][\w.]*)", function)
            kernels[f"{code.split()[0]} {name.splitlines()[0]}"] = set(instructions)
    return kernels


def faults(kernels):
    found = [
        f"{name} has {instruction}"
        for name, instructions in kernels.items()
        for instruction in instructions
        if re.match(FORBIDDEN, instruction)
    ]
    for kernel, wanted in INTENDED.items():
        names = [name for name in kernels if re.match(kernel, name)]
        if not names:
            found.append(f"there is no {kernel}")
        found += [
            f"{name} lacks {pattern}"
            for name in names
            for pattern in wanted
            if not any(re.match(pattern, instruction) for instruction in kernels[name])
        ]
    return found


@pytest.fixture(scope="module")
def kernels():
    if not LIBRARY.exists():
        give_up("this build has no CUDA back end")
    return disassemble(LIBRARY)


def test_each_kernel_has_its_intended_instructions(kernels):
    assert faults(kernels) == []


@pytest.mark.parametrize(
    "lost", ["HGMMA", "QGMMA", "UTMALDG", "UTMASTG", "STSM", "HMMA", "LDGSTS", "ACQBULK"]
)
def test_any_one_kernel_that_loses_an_instruction_fails(kernels, lost):
    users = [name for name in kernels if any(i.startswith(lost) for i in kernels[name])]
    assert users
    for name in users:
        left = {instruction for instruction in kernels[name] if not instruction.startswith(lost)}
        assert faults(kernels | {name: left}), name


def test_a_gemm_of_float_atomics_fails(kernels, tmp_path):
    source = tmp_path / "plain.ptx"
    source.write_text(""".version 8.0
        .target sm_90a
        .address_size 64
        .visible .entry tiled_gemm_kernel(.param .u64 out) {
          .reg .b64 address;
          ld.param.u64 address, [out];
          red.global.add.f32 [address], 0f3F800000;
          ret;
        }""")
    cubin = tmp_path / "plain.cubin"
    nvcc = re.search(r"TAKT_NVCC:FILEPATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    subprocess.run([nvcc, "-cubin", "-arch=sm_90a", "-o", cubin, source], check=True)
    found = "\n".join(faults(kernels | disassemble(cubin)))
    assert "sm_90a tiled_gemm_kernel lacks UTMALDG" in found
    assert "sm_90a tiled_gemm_kernel has RED" in found
