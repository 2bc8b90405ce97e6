"""A child's report says what ran, and what was not assessed."""

import numpy as np
import pytest

from bidsapp.errors import DataError
from bidsapp.imaging.image import Image
from bidsapp.workflows.contract import Finding, Result
from bidsapp.workflows.swelling import BRAIN, CORRECTED, TISSUES, SwellingOptions, report


def page_of(images, metrics, findings=()):
    result = Result(
        "sub-x",
        None,
        metrics,
        dict.fromkeys(images),
        findings,
        {"atlas_heads": 3, "skull": 1, "is_myelinated": True},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "_pictures", lambda result: {})
        return report.report([result], None, SwellingOptions())


def test_a_t1w_alone_claims_no_step_that_needs_a_t2w():
    metrics = {"mask_source": "automatic", "bpf": 0.99, "ventricle_ml": 12.0, "whitestripe_t1": -3.0}
    page = page_of([CORRECTED["T1w"], BRAIN, TISSUES], metrics)
    assert "WhiteStripe" in page.methods
    assert not any(word in f"{page.methods} {page.citations}" for word in ("T2w", "rigidly", "Hessian", "sulcal"))
    answer = report.answer(Result("sub-x", None, metrics), None)
    assert answer.headline == "Ventricular CSF 12.0 mL" and "sulci were not assessed" in answer.detail


def test_a_users_mask_is_not_credited_to_the_atlases():
    methods = page_of([*CORRECTED.values(), BRAIN, TISSUES], {"mask_source": "user: brain"}).methods
    assert "brain came from the user" in methods and "ventricles came from the atlases" in methods
    assert "aligned rigidly" in methods


def test_a_failed_check_ends_the_methods():
    failure = [Finding("fail", "too little coverage")]
    assert page_of([CORRECTED["T2w"]], {}, failure).methods == ""
    methods = page_of([CORRECTED["T2w"], BRAIN], {}, failure).methods
    assert "SyN" in methods and "N4" not in methods


@pytest.mark.parametrize("ending", ["; exit 1", ">&2; exit 1", "; exit 0"])
def test_fasts_own_error_is_passed_on(ending, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fast").write_text(f"#!/bin/sh\necho Not enough classes detected {ending}\n")
    (tmp_path / "bin/fast").chmod(0o755)
    monkeypatch.setenv("FSLDIR", str(tmp_path))
    from bidsapp.imaging.fast import segment_with_fast

    image = Image(np.ones((4, 4, 4), np.float32), np.eye(4))
    with pytest.raises(DataError, match="FSL FAST failed: Not enough classes detected"):
        segment_with_fast(image, image.with_data(image.data > 0), "T2w")
