"""Python values become options only where that keeps their meaning."""

from pathlib import Path

import numpy as np
import pytest

from bidsapp.errors import UsageError
from bidsapp.workflows.options import build_options, flag_name
from bidsapp.workflows.rodent import RodentOptions


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("overwrite", "false"),
        ("overwrite", 2),
        ("dry_run", ["no"]),
        ("nprocs", 1.5),
        ("nprocs", True),
        ("random_seed", float("inf")),
        ("tissue_t1", "long"),
        ("tissue_t1", True),
        ("model", ["a.json", "b.json"]),
        ("group_by", False),
        ("work_dir", 3),
        ("participant_label", b"01"),
        ("participant_label", [["01"]]),
        ("participant_label", ["01", None]),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=f"{flag_name(name)} must be"):
        build_options(RodentOptions, {name: value})


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("overwrite", np.True_, True),
        ("overwrite", 0, False),
        ("nprocs", "2", 2),
        ("nprocs", np.int64(2), 2),
        ("tissue_t1", 2, 2.0),
        ("model", Path("model.json"), "model.json"),
        ("derivatives", "masks", (Path("masks"),)),
        ("participant_label", np.array(["01", "02"]), ("01", "02")),
        ("slices", range(3, 5), ("3", "4")),
    ],
)
def test_a_value_that_has_one_meaning_is_taken(name, value, expected):
    assert getattr(build_options(RodentOptions, {name: value}), name) == expected
