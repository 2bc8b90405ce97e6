"""Training the lesion network. It needs the `training` extra, which `make network` installs."""

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the training extra is not installed")

from bidsapp.imaging.lesion_inputs import CHANNEL_COUNT  # noqa: E402
from bidsapp.imaging.lesion_network import run_network  # noqa: E402
from training.lesion_network import train as loop  # noqa: E402
from training.lesion_network.network import export  # noqa: E402


def bright_spots(sources, volunteers, rng):
    X = rng.standard_normal((16, CHANNEL_COUNT, 64, 80), np.float32)
    return X, np.stack([X[:, 0] > 1.5, X[:, 1] > 2, np.ones_like(X[:, 0])], axis=1)


def test_resuming_changes_nothing_and_the_export_agrees(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "draw_slices", bright_spots)
    monkeypatch.setattr(loop, "PATIENTS_PER_ROUND", 1)
    rates = (1e-3, 1e-3)
    whole = loop.train(loop.Phase(range(3), rates), None, 0, tmp_path / "whole.pt")
    loop.train(loop.Phase(range(1), rates), None, 0, tmp_path / "resumed.pt")
    resumed = loop.train(loop.Phase(range(3), rates), None, 0, tmp_path / "resumed.pt")
    for name, weights in whole.state_dict().items():
        assert torch.equal(weights, resumed.state_dict()[name]), name

    export(whole, tmp_path / "network.onnx")
    X, _ = bright_spots(None, (), np.random.default_rng(1))
    expected = whole(torch.from_numpy(X)).detach().numpy()
    np.testing.assert_allclose(run_network(X, tmp_path / "network.onnx"), expected, atol=1e-3)
