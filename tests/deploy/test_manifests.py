"""Kubernetes's manifests fit its schemas, each other and the server."""

import re
import subprocess

import httpx
import pytest
import yaml
from cluster import ROOT
from harness import serve
from kubernetes_validate import ValidationError, validate

FOLDER = ROOT / "deploy/kubernetes"
VERSIONS = ["1.28", "1.37"]


def load(variant):
    """Its settings, and its objects by kind."""
    index = yaml.safe_load((FOLDER / variant / "kustomization.yaml").read_text())
    files = [name for name in index["resources"] if name.endswith(".yaml")]
    files += [patch["path"] for patch in index.get("patches", [])]
    texts = [(FOLDER / variant / name).read_text() for name in files]
    objects = {
        each["kind"]: each for text in texts for each in yaml.safe_load_all(text)
    }
    literals = index.get("configMapGenerator", [{"literals": []}])[0]["literals"]
    return dict(literal.split("=") for literal in literals), objects


@pytest.mark.parametrize("variant", ["cpu", "gpu", "webrtc"])
def test_every_object_fits_its_schema_and_a_misspelt_field_does_not(variant):
    _, objects = load(variant)
    for version in VERSIONS:
        for each in objects.values():
            validate(each, version, strict=True)
    objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["probe"] = {}
    with pytest.raises(ValidationError):
        validate(objects["Deployment"], VERSIONS[-1], strict=True)


@pytest.mark.parametrize("variant", ["cpu", "gpu"])
def test_it_scales_before_replicas_are_full(variant):
    settings, objects = load(variant)
    [metric] = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    target = int(metric["pods"]["target"]["averageValue"])
    assert target < int(settings["ANTIPHON_MAX_SESSIONS"])


@pytest.mark.parametrize("variant", ["cpu", "gpu"])
def test_a_rollout_outlasts_a_start_and_needs_no_spare_card(variant):
    spec = load(variant)[1]["Deployment"]["spec"]
    [base] = load("cpu")[1]["Deployment"]["spec"]["template"]["spec"]["containers"]
    [own] = spec["template"]["spec"]["containers"]
    probe = base["startupProbe"] | own["startupProbe"]
    start = probe["periodSeconds"] * probe["failureThreshold"]
    assert spec["progressDeadlineSeconds"] > start
    has_card = "nvidia.com/gpu" in own["resources"]["limits"]
    assert not has_card or spec["strategy"]["rollingUpdate"]["maxSurge"] == 0


def test_the_image_and_the_unit_have_what_voices_and_cards_need():
    image = (ROOT / "deploy/Dockerfile").read_text()
    assert re.search(r"apt-get install .* espeak-ng", image)
    unit = (ROOT / "deploy/antiphon@.service").read_text()
    assert re.search(r"(?m)^ExecStartPre=-\+\S*nvidia-modprobe", unit)


def test_the_stated_rust_is_one_version():
    pattern = r'(?:rust-version = "|Rust |FROM rust:)(1\.\d+)'
    files = ["Cargo.toml", "README.md", "CONTRIBUTING.md", "deploy/Dockerfile"]
    stated = [set(re.findall(pattern, (ROOT / name).read_text())) for name in files]
    assert len(stated[0]) == 1 and all(each == stated[0] for each in stated), stated


def test_a_pod_has_time_to_drain():
    settings, objects = load("cpu")
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    _, sleep = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    needed = int(sleep) + int(settings["ANTIPHON_GRACE_SECONDS"])
    assert pod["terminationGracePeriodSeconds"] > needed


def test_the_server_has_the_settings_probes_and_metric_that_they_name(binary):
    settings, objects = load("cpu")
    usage = subprocess.check_output([binary, "serve", "--help"], text=True)
    [media] = load("webrtc")[1]["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert {*settings, *load("gpu")[0], *(each["name"] for each in media["env"])} <= {
        *re.findall(r"ANTIPHON_\w+", usage),
        "ANTIPHON_LOG_FORMAT",
    }

    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    [metric] = objects["HorizontalPodAutoscaler"]["spec"]["metrics"]
    empty = ["--asr=none", "--thinker=none", "--talker=none"]
    with serve(binary, *empty, keys="needed-elsewhere") as url:
        root = url.removesuffix("/v1")
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
            httpx.get(root + container[probe]["httpGet"]["path"]).raise_for_status()
        series = metric["pods"]["metric"]["name"]
        assert f"\n{series} 0\n" in httpx.get(f"{root}/metrics").text
