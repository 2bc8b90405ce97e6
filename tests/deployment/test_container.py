"""The image, built on a base made from Debian's packages, under podman and Apptainer. Needs root."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import bidsapp
from bidsapp.simulation.cohort import write_cohort
from bidsapp.workflows import NAMES
from tests.support import read_metrics

ROOT = Path(__file__).parents[2]
BASE, IMAGE = "localhost/brainrisk-base", "localhost/brainrisk:test"
USER = 54321
PODMAN = ["podman", "--runtime", "runc"]
RESTRICTED = [
    *("--rm", "--network=none", "--read-only", f"--user={USER}:{USER}", "--passwd=false", "--env=HOME=/absent"),
    *("--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"),
]
# The image and the host may pick different BLAS kernels, whose sums differ in the last digits. That moves a few
# voxels at a mask's edge: 0.003% of a brain, but more of a small structure such as the ventricles.
RELATIVE_TOLERANCE = 0.01


def assert_same_metrics(out_dir, native_dir):
    """Text must be equal, and numbers within the tolerance."""
    tables = map(read_metrics, (out_dir, native_dir))
    pd.testing.assert_frame_equal(*tables, check_dtype=False, check_exact=False, rtol=RELATIVE_TOLERANCE)


def output(*command, **settings):
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True, **settings
    ).stdout


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    if subprocess.run([*PODMAN, "image", "exists", BASE], check=False).returncode:
        output("mmdebstrap", "--quiet", "--variant=minbase", "bookworm", folder / "base.tar")
        output(*PODMAN, "import", folder / "base.tar", BASE)
    mounts = []
    if certificates := os.environ.get("SSL_CERT_FILE"):  # behind a TLS proxy; for the build only
        configuration = Path(tmp_path_factory.getbasetemp().parent, "pip.conf")
        configuration.write_text("[global]\ncert = /run/certificates.crt\n")
        mounts = [
            f"--volume={certificates}:/run/certificates.crt:ro",
            f"--volume={configuration}:/etc/pip.conf:ro",
        ]
    build = ["build", "--network=host", "--pull=never", "--layers", f"--build-arg=BASE_IMAGE={BASE}", *mounts]
    output(*PODMAN, *build, "--tag", IMAGE, ROOT)
    return IMAGE


@pytest.fixture(scope="module")
def sif(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sif")
    output(*PODMAN, "save", "--format=oci-archive", "--output", folder / "image.tar", image)
    output("apptainer", "build", "--disable-cache", folder / "image.sif", f"oci-archive:{folder / 'image.tar'}")
    yield folder / "image.sif"
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=NAMES)
def native(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    write_cohort(folder / "bids", request.param, 1, seed=3)
    assert bidsapp.run(folder / "bids", folder / "out", "participant").exit_code == 0
    return folder


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    os.chown(tmp_path / "out", USER, USER)
    return tmp_path / "out"


@pytest.fixture
def hostile_host(tmp_path):
    """An environment whose Python packages would break a run that loaded them."""
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages/numpy.py").write_text("raise SystemExit('the host leaked in')")
    return os.environ | {"PYTHONPATH": str(tmp_path / "packages"), "APPTAINER_NO_PRIVS": "1"}


def test_the_image_is_small_labelled_and_compiled(image):
    (found,) = json.loads(output(*PODMAN, "image", "inspect", image))
    assert found["Size"] < 1.5e9
    assert found["Labels"]["org.opencontainers.image.version"] == bidsapp.__version__
    compiled = output(*PODMAN, "run", *RESTRICTED, "--entrypoint=find", image, "/opt", "-name", "*.pyc")
    assert "/scipy/__pycache__/" in compiled
    assert "/bidsapp/__pycache__/" in compiled


def test_podman_gives_the_native_metrics_to_any_user(image, native, out):
    mounts = [f"--volume={native / 'bids'}:/data:ro", f"--volume={out}:/out"]
    output(*PODMAN, "run", *RESTRICTED, *mounts, image, "/data", "/out", "participant")
    assert_same_metrics(out, native / "out")
    assert {path.stat().st_uid for path in out.rglob("*")} == {USER}
    output(*PODMAN, "run", *RESTRICTED, *mounts, "--entrypoint=bids-validator", image, "/out")


def test_apptainer_gives_the_native_metrics_whatever_the_host_has(sif, native, tmp_path, hostile_host):
    binds = ["--bind", f"{native / 'bids'}:/data:ro", "--bind", f"{tmp_path}:/work"]
    isolated = ["unshare", "--net", "apptainer", "run", "--no-home", *binds, sif]
    output(*isolated, "/data", "/work/out", "participant", env=hostile_host, cwd=tmp_path / "packages")
    assert_same_metrics(tmp_path / "out", native / "out")


def test_the_demo_runs_from_the_image(image, out):
    demo = [f"--volume={out}:/out", "--entrypoint=brainrisk-demo", image, "/out", "--subjects", "4"]
    output(*PODMAN, "run", *RESTRICTED, *demo)
    assert read_metrics(out / "swelling/new-results")["p_severe"].between(0, 1).tolist() == [True, True]


def test_the_slurm_script_from_inside_the_image_runs_the_image(sif, tmp_path, hostile_host):
    """The stand-in for sbatch runs each job's script at once."""
    write_cohort(tmp_path / "bids", "rodent", 1, seed=3)
    inside = ["apptainer", "exec", "--bind", tmp_path, sif, "brainrisk-slurm", "--image", sif, "--dry-run"]
    script = output(*inside, "--", tmp_path / "bids", tmp_path / "out", env=hostile_host)
    sbatch = 'sbatch() { while [ "$1" != task.sh ]; do shift; done; bash "$@" >&2 && echo 1; }\n'
    output("bash", input=sbatch + script, env=hostile_host)
    assert (tmp_path / "out/group_rodent.html").exists()
