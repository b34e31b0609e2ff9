"""The quick part of mutate.py, and its judgement."""

import os

import mutate
import pytest
from mutate import Excuse, Mutant

QUICK_CASES = {
    1: [
        "PrefillAttention.NoUnwritten*",
        "PrefillAttention.ReachesTheEnd*",
        "Attention.RowsThat*",
        "*LaunchDraws*/auto",
    ],
    4: ["*LinearOnALongInnerSize/auto"],
    8: ["Wgmma.OneTileInFp8"],
}


@pytest.fixture(scope="module")
def mutants():
    if not mutate.PROGRAM.exists():
        give_up = pytest.fail if os.environ.get("TAKT_CUDA") == "ON" else pytest.skip
        give_up("this build has no CUDA back end")
    return [mutant for found in mutate.run(QUICK_CASES).values() for mutant in found]


@pytest.mark.parametrize(
    ("kernel", "left_to_the_whole_run"),
    [
        ("add_norm_kernel", set()),
        ("rotate_and_store_kernel", set()),
        ("attention_kernel<128>", set()),
        # The producer's wait for a buffer of values matters from the fourth tile of keys on.
        ("prefill_attention_kernel<128>", {("mbarrier.try_wait.parity.shared::cta.b64", 4)}),
        ("decode_gemm_kernel<GemmTile<64,16,10,false>>", set()),
        # In FP8, alone and in clusters, with K whole and split.
        ("tiled_gemm_kernel<GemmTile<128,128,6,true>>", set()),
    ],
)
def test_each_removal_is_caught_or_has_a_reason(mutants, kernel, left_to_the_whole_run):
    own = [mutant for mutant in mutants if mutant.kernel == kernel]
    assert any(mutant.outcome == "caught" for mutant in own)
    tried = [m for m in own if (m.opcode, m.number) not in left_to_the_whole_run]
    assert list(mutate.complaints(tried, mutate.load_excuses())) == []


@pytest.mark.parametrize(
    ("number", "outcome", "complaint"),
    [
        (1, "survived", None),
        (1, "caught", "says survived"),
        (1, "unreached", "says survived"),
        (2, "caught", None),
        (2, "survived", "gives no reason"),
        (2, "unreached", "gives no reason"),
        (3, "unreached", None),
        (3, "survived", "says unreached"),
    ],
)
def test_the_list_must_match_both_ways(number, outcome, complaint):
    excuses = [
        Excuse("^norm", "bar.sync", "a reason", [1]),
        Excuse("^norm", "bar.sync", "a reason", [3], "unreached"),
        Excuse("other", "bar.sync", "a reason", [2]),
    ]
    found = list(mutate.complaints([Mutant("norm", "bar.sync", number, 7, outcome)], excuses))
    assert [complaint in line for line in found] == ([True] if complaint else [])


def test_a_listed_number_must_exist():
    mutants = [Mutant("norm", "bar.sync", 1, 7, "survived")]
    found = list(mutate.stale_entries(mutants, [Excuse("norm", "bar.sync", "a reason", [1, 2])]))
    assert found == ["survivors.toml: norm has no bar.sync number 2"]
