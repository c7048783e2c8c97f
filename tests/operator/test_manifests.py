import pytest

from harrow.errors import Invalid
from harrow.resources.pool import Blades
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.settings import Settings
from harrow_operator.blades.manifests import bucket_of, deployment, deployment_name, edition_of

SETTINGS = Settings.parse({"kubernetes": {"serverSecrets": ["admin"], "serverClaims": ["harrow-data"]}})


def made(spec=None, size="", **fields):
    template = {"spec": {"containers": [{"image": "maya"}]} | (spec or {})}
    return deployment(Bucket("maya", size), Blades.parse({"template": template} | fields), SETTINGS)


def pod(*arguments, **fields):
    return made(*arguments, **fields)["spec"]["template"]["spec"]


def test_a_size_sets_resources_placement_and_what_the_blade_offers():
    size = {"name": "gpu", "slots": 2, "resources": {"cpu": 4, "memory": "1Gi", "gpus": 2}}
    size |= {"nodeSelector": {"card": "big"}, "tolerations": [{"key": "gpu"}]}
    spec = pod({"nodeSelector": {"zone": "a"}}, "gpu", sizes=[size])
    amounts, renderer = {"cpu": "4", "memory": "1Gi", "nvidia.com/gpu": "2"}, spec["containers"][0]
    assert renderer["resources"] == {"requests": amounts, "limits": amounts}
    assert (spec["nodeSelector"], spec["tolerations"]) == ({"zone": "a", "card": "big"}, [{"key": "gpu"}])
    assert {"--slots=2", "--cpu=4000", f"--memory={2**30}", "--gpus=2"} <= set(renderer["args"])


def test_a_wrapper_reaches_the_blade_without_kubernetes_expanding_it():
    assert '--wrapper=["env", "A=$$(B)"]' in pod(wrapper=["env", "A=$(B)"])["containers"][0]["args"]


def test_only_what_a_pod_is_made_from_replaces_pods():
    assert edition_of(made()) == edition_of(made(max=99, provides=["maya"], maxIdleSeconds=1))
    assert edition_of(made()) != edition_of(made(slots=2))


def test_a_templates_own_user_is_kept_even_if_it_is_root():
    assert pod({"securityContext": {"runAsUser": 1234}})["containers"][0]["securityContext"]["runAsUser"] == 1234
    assert "securityContext" not in pod({"securityContext": {"runAsUser": 0}})["containers"][0]


def test_a_blade_mounts_no_api_token_whatever_the_template_says():
    assert pod({"automountServiceAccountToken": True})["automountServiceAccountToken"] is False


@pytest.mark.parametrize(
    "spec",
    [
        {"serviceAccount": "harrow"},
        {"volumes": [{"ephemeral": {"volumeClaimTemplate": {"spec": {"dataSource": {"name": "harrow-data"}}}}}]},
        {"volumes": [{"projected": {"sources": [{"secret": {"name": "admin"}}]}}]},
        {"volumes": [{"csi": {"nodePublishSecretRef": {"name": "admin"}}}]},
        {"initContainers": [{"envFrom": [{"secretRef": {"name": "admin"}}]}]},
    ],
)
def test_a_template_may_not_name_what_is_the_servers(spec):
    with pytest.raises(Invalid, match=r"spec\.blades\.template\.spec\..* the server's own"):
        made(spec)


@pytest.mark.parametrize("spec", [{"containers": []}, {"containers": "maya"}, {"volumes": {}}, {"securityContext": 1}])
def test_a_misshapen_template_is_refused(spec):
    with pytest.raises(Invalid, match=rf"^template\.spec\.{min(spec)}: it m"):
        made(spec)


def test_buckets_that_read_alike_get_deployments_of_their_own():
    buckets = [Bucket("a-b"), Bucket("a", "b"), Bucket("a.b"), Bucket("x" * 250), Bucket("x" * 251)]
    names = set(map(deployment_name, buckets))
    assert len(names) == 5 and max(map(len, names)) < 46
    assert bucket_of(made(size="big", sizes=[{"name": "big"}])) == Bucket("maya", "big")


def test_a_pasted_templates_grace_period_cannot_cut_a_render_short():
    assert pod({"terminationGracePeriodSeconds": 30})["terminationGracePeriodSeconds"] == 7 * 86400


def test_a_blades_token_lasts_as_long_as_it_may_drain():
    spec = pod()
    token = spec["volumes"][-1]["projected"]["sources"][0]["serviceAccountToken"]
    assert token["expirationSeconds"] > spec["terminationGracePeriodSeconds"]


def test_a_misshapen_template_that_was_stored_without_checks_is_refused_too():
    stored = Blades.model_construct(template={"spec": {"containers": {"image": "maya"}}})
    with pytest.raises(Invalid, match="shape of a pod template"):
        deployment(Bucket("maya"), stored, SETTINGS)
