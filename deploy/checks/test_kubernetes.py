"""The manifests, judged by a real API server on loopback. It has no nodes, so no pod runs."""

import copy
import json
import secrets
from contextlib import ExitStack

import pytest
from programs import DEPLOY, attempt, free_port, program, run, running, wait_until

from tensorwire import __version__
from tensorwire_service.runtime.settings import PREFIX, Settings

MANIFESTS = DEPLOY / "kubernetes"
DRY_RUN = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors"]


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, token, port = tmp_path_factory.mktemp("cluster"), secrets.token_hex(), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    run(program("openssl"), "genrsa", "-out", folder / "key", "2048")
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", f"--listen-peer-urls={peer}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    server = [program("kube-apiserver"), f"--etcd-servers={store}", f"--cert-dir={folder}"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"]
    server += ["--endpoint-reconciler-type=none", f"--token-auth-file={folder}/tokens"]
    server += [f"--service-account-{each}-file={folder}/key" for each in ("key", "signing-key")]
    server += ["--service-account-issuer=check", "--service-cluster-ip-range=10.96.0.0/24"]
    client = [program("kubectl"), f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}"]
    client += [f"--server=https://127.0.0.1:{port}", f"--token={token}"]
    client += [f"--certificate-authority={folder}/apiserver.crt", "--namespace=tensorwire"]
    with ExitStack() as stack:
        stack.enter_context(running(*etcd, log=folder / "etcd.log"))
        stack.enter_context(running(*server, log=folder / "server.log"))
        wait_until(
            lambda: attempt(*client, "get", "--raw=/readyz").returncode == 0,
            f"the API server, whose log is in {folder}",
        )
        # A dry run does not create the namespace, and no controller here adds its account.
        run(*client, "apply", "--filename", MANIFESTS / "namespace.yaml")
        run(*client, "create", "serviceaccount", "default")
        yield client


@pytest.fixture(scope="module")
def accepted(kubectl):
    """Each object by kind, as the server would store it."""
    listed = json.loads(run(*kubectl, *DRY_RUN, "--kustomize", MANIFESTS, "--output=json"))
    return {each["kind"]: each for each in listed["items"]}


@pytest.fixture
def pod(accepted):
    template = copy.deepcopy(accepted["Deployment"]["spec"]["template"])
    template["metadata"]["name"] = "tensorwire"
    return {"apiVersion": "v1", "kind": "Pod", **template}


def refusal(kubectl, document):
    done = attempt(*kubectl, *DRY_RUN, "--filename=-", input=json.dumps(document))
    return done.stderr if done.returncode else None


def test_the_server_accepts_every_manifest(accepted):
    files = {path.name for path in MANIFESTS.iterdir()} - {"kustomization.yaml"}
    assert len(accepted.keys() - {"ConfigMap"}) == len(files)


def test_the_pod_meets_the_restricted_standard_which_is_enforced(kubectl, pod):
    assert refusal(kubectl, pod) is None
    pod["spec"]["securityContext"]["runAsNonRoot"] = False
    assert "is forbidden: violates PodSecurity" in refusal(kubectl, pod)


def test_the_gpu_overlay(kubectl, accepted):
    overlay = MANIFESTS.with_name("kubernetes-gpu")
    listed = json.loads(run(*kubectl, *DRY_RUN, "--kustomize", overlay, "--output=json"))
    objects = {each["kind"]: each for each in listed["items"]}
    assert objects.keys() == accepted.keys() - {"HorizontalPodAutoscaler"}
    spec = objects["Deployment"]["spec"]["template"]["spec"]
    [container] = spec["containers"]
    assert container["image"].endswith(f":{__version__}-gpu")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert (
        container["envFrom"][0]["configMapRef"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    )
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gpu"}, "spec": spec}
    assert refusal(kubectl, pod) is None


def test_a_misspelt_field_would_be_caught(kubectl, pod):
    pod["spec"]["terminationGracePeriod"] = 1
    assert "unknown field" in refusal(kubectl, pod)


def test_every_reference_finds_its_object(accepted, pod):
    """The API server does not look at these."""
    labels, [container] = pod["metadata"]["labels"], pod["spec"]["containers"]
    spec = {kind: each.get("spec") for kind, each in accepted.items()}
    name = {kind: each["metadata"]["name"] for kind, each in accepted.items()}
    assert spec["Service"]["selector"] == labels
    assert spec["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
    assert spec["NetworkPolicy"]["podSelector"]["matchLabels"] == labels
    assert spec["HorizontalPodAutoscaler"]["scaleTargetRef"]["name"] == name["Deployment"]
    assert container["envFrom"] == [{"configMapRef": {"name": name["ConfigMap"]}}]
    claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"]
    assert claim["claimName"] == name["PersistentVolumeClaim"]
    [port] = container["ports"]
    assert port["containerPort"] == Settings().port
    assert spec["Service"]["ports"][0]["targetPort"] == port["name"]
    assert spec["NetworkPolicy"]["ingress"][0]["ports"][0]["port"] == port["name"]
    assert container["image"].endswith(f":{__version__}")


def test_the_settings_exist_and_the_drain_fits_the_grace_period(accepted, pod, monkeypatch):
    variables = accepted["ConfigMap"]["data"]
    names = {*variables, *(each["name"] for each in pod["spec"]["containers"][0]["env"])}
    assert names <= {PREFIX + name.upper() for name in Settings.model_fields}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = Settings()
    assert settings.queue_timeout + settings.compute_timeout < settings.shutdown_timeout
    grace = pod["spec"]["terminationGracePeriodSeconds"]
    assert 0 < settings.drain_delay < grace - settings.shutdown_timeout
