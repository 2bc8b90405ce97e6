"""What 0.1.0 stored. `make_fixtures.py` says how it was made."""

import json
import shutil
from pathlib import Path

RELEASED = Path(__file__).parent / "0.1.0"
RELEASED_METHODS = {"swelling": 2, "stroke": 1, "rodent": 2}


def copy_released(workflow, folder):
    """A workflow's dataset of one participant, and the output folder that 0.1.0 made of it."""
    return tuple(shutil.copytree(RELEASED / workflow / name, folder / name) for name in ("bids", "out"))


def model_path(workflow, learner):
    return RELEASED / workflow / "out/group" / workflow / learner / "model.json"


def expected_row(workflow, learner):
    return json.loads((RELEASED / workflow / "expected.json").read_text())[learner]
