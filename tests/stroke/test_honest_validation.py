"""A test set stays out of training, and an infarct counts wherever it lies."""

from dataclasses import replace

import numpy as np
import pytest

from bidsapp.errors import DataError
from bidsapp.fate.names import BRAIN, FINAL, INFARCT
from bidsapp.imaging.image import volume_ml
from bidsapp.learning.metrics import dice
from bidsapp.reports.page import Page
from bidsapp.workflows.stroke import CORE, COVERAGE, HYPOPERFUSION, MISMATCH, StrokeOptions, group_report
from bidsapp.workflows.stroke.predict import predict
from bidsapp.workflows.stroke.train import train, validate
from tests.stroke.ward import cohort_of, made_up

OPTIONS = StrokeOptions(learner="logistic")


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(group_report, "assessment_page", lambda *_: Page())
        patch.setattr(group_report, "training_page", lambda *_: Page())
        yield


@pytest.fixture(scope="module")
def study():
    return train(cohort_of([made_up(number) for number in range(4)]), OPTIONS)


def with_slab(result, slices):
    """Perfusion in these slices of 12 alone."""
    slab = np.isin(np.arange(12), slices)
    images = result.images
    cut = {name: images[name].with_data(images[name].data & slab) for name in (COVERAGE, HYPOPERFUSION, MISMATCH)}
    return replace(result, images=images | cut)


def test_a_split_column_keeps_the_test_set_out_of_the_model(study):
    results = [made_up(number, split="train") for number in range(4)]
    split = train(cohort_of([made_up(8, 13, split="Test"), *results, made_up(9, 13, split="test")]), OPTIONS)
    assert (split.model.predictors, split.model.ranges) == (study.model.predictors, study.model.ranges)
    assert split.trained_on == study.trained_on
    assert split.tables["sweep"].equals(study.tables["sweep"])
    checked = validate(cohort_of([made_up(8, 13), made_up(9, 13)]), study.model, OPTIONS).tables["predictions"]
    assert split.tables["predictions"][checked.columns].equals(checked)
    assert "test set" in split.page.methods and "fold" not in split.page.methods


@pytest.mark.parametrize(
    ("last", "cause"), [({}, "split of sub-03"), ({"split": "test", "growth_mm": -20}, "5 mL")]
)
def test_a_split_that_cannot_be_followed_is_refused(last, cause):
    results = [*(made_up(number, split="train") for number in range(3)), made_up(3, **last)]
    with pytest.raises(DataError, match=cause):
        train(cohort_of(results), OPTIONS)


def test_validation_counts_the_infarct_outside_the_slab_as_missed(study):
    result = with_slab(made_up(10), range(6))
    checked = validate(cohort_of([result]), study.model, OPTIONS)
    scores = checked.tables["scores"].set_index("model")
    final, (added,) = result.images[FINAL], predict([result], study.model, OPTIONS)
    called, own = added.images[INFARCT].data, scores.loc["selected"]
    assert own["final_infarct_ml"] == pytest.approx(result.metrics["final_infarct_ml"])
    assert own["unreachable_infarct_ml"] == pytest.approx(final.data[..., 6:].sum() * final.voxel_ml)
    assert own["sensitivity"] == pytest.approx(called[final.data].mean())
    assert own["dice"] == pytest.approx(dice(called, final.data))
    assert own["sensitivity"] < 0.7 and own["auc"] < 0.7
    assert scores.loc["core", "predicted_infarct_ml"] == pytest.approx(volume_ml(result.images[CORE]))
    assert "counts as missed: sub-10" in checked.notes[0]


def test_cross_validation_scores_a_patient_whose_slab_missed_the_whole_infarct():
    missed = with_slab(made_up(4, 0, core_mm=15), [0, 1, 2])
    assert not (missed.images[FINAL].data & missed.images[COVERAGE].data).any()
    found = train(cohort_of([missed, *(made_up(number) for number in range(3))]), OPTIONS)
    own = found.tables["predictions"].set_index("participant_id").loc["sub-04"]
    assert (own["sensitivity"], own["dice"]) == (0, 0)


def test_arms_are_compared_on_their_whole_infarcts(study):
    controls = [made_up(number, arm="placebo") for number in range(10, 13)]
    treated = [with_slab(made_up(number, arm="drug"), range(6)) for number in range(13, 16)]
    options = StrokeOptions(arm_column="arm", control_arm="placebo")
    fates = validate(cohort_of([*controls, *treated]), study.model, options).tables["arm_participants"]
    observed = fates.loc[fates["measure"] == "volume", "observed"]
    assert list(observed) == pytest.approx([each.metrics["final_infarct_ml"] for each in (*controls, *treated)])


def test_a_threshold_of_zero_calls_all_that_has_a_risk(study):
    predictors = {"infarct": study.model.predictors["infarct"].model_copy(update={"threshold": 0.0})}
    result = made_up(10)
    (added,) = predict([result], study.model.model_copy(update={"predictors": predictors}), OPTIONS)
    assert np.array_equal(added.images[INFARCT].data, result.images[BRAIN].data)


def test_the_methods_claim_no_sweep_or_trees_that_did_not_run(study):
    page = train(cohort_of([made_up(number, maps=("adc", "dwi")) for number in range(3)]), OPTIONS).page
    assert "swept" in study.page.methods and "swept" not in page.methods
    assert "LightGBM" not in " ".join(page.citations) and "trees" not in page.methods
