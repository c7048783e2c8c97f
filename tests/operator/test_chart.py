import pytest
import yaml

from harrow.errors import Invalid
from harrow.resources.pool import Blades
from harrow_engine.elastic.sizes import Bucket
from harrow_engine.settings import Settings
from harrow_operator.blades.manifests import deployment
from tests.operator.helm import render, template


def named(documents, kind, name):
    return next(it for it in documents if (it["kind"], it["metadata"]["name"]) == (kind, name))


def settings_of(documents):
    return Settings.parse(yaml.safe_load(named(documents, "ConfigMap", "harrow")["data"]["settings.yaml"]))


def test_rendering_twice_gives_the_same_text():
    first = template().stdout
    assert "kind: Deployment" in first
    assert template().stdout == first


def test_a_misspelt_value_is_refused_by_name():
    result = template("--set", "persistance.size=1Gi")
    assert result.returncode and "persistance" in result.stderr


def test_registry_and_pull_secrets_reach_the_server_and_the_injected_container():
    documents = render("--set", "image.registry=images.example.com,image.tag=v2,imagePullSecrets={pull}")
    blades = Blades.parse({"template": {"spec": {"containers": [{"image": "maya"}]}}})
    blade = deployment(Bucket("maya"), blades, settings_of(documents))["spec"]["template"]["spec"]
    server = named(documents, "Deployment", "harrow")["spec"]["template"]["spec"]
    assert blade["initContainers"][0]["image"] == server["containers"][0]["image"] == "images.example.com/harrow:v2"
    assert blade["imagePullSecrets"] == server["imagePullSecrets"] == [{"name": "pull"}]
    assert blade["containers"][0]["image"] == "maya"


def test_no_pool_may_name_anything_private_that_the_servers_pod_has():
    documents = render("--set", "adminToken.existingSecret=admin,tractor.config=x")
    settings, server = settings_of(documents), named(documents, "Deployment", "harrow")["spec"]["template"]["spec"]
    thefts = [{"volumes": [it]} for it in server["volumes"] if {"secret", "persistentVolumeClaim"} & it.keys()]
    thefts += [{"serviceAccountName": server["serviceAccountName"]}]
    thefts += [{"containers": [{"image": "maya", "env": server["containers"][0]["env"]}]}]
    assert len(thefts) == 4
    for spec in thefts:
        with pytest.raises(Invalid, match="the server's own"):
            deployment(Bucket("maya"), Blades.parse({"template": {"spec": spec}}), settings)


def test_the_tractor_service_keeps_the_clients_address_and_trusts_nobody_by_default():
    documents = render("--set", "tractor.service.type=LoadBalancer,ingress.enabled=true,ingress.host=farm.example.com")
    service = named(documents, "Service", "tractor-engine")["spec"]
    assert (service["externalTrafficPolicy"], service["ports"][0]["port"]) == ("Local", 80)
    assert named(documents, "Ingress", "harrow")["spec"]["rules"][0]["host"] == "farm.example.com"
    assert "--trust" not in str(named(documents, "Deployment", "harrow"))


def test_two_replicas_are_refused_without_postgresql_or_a_shared_volume():
    assert "SQLite takes only one server" in template("--set", "replicas=2").stderr
    assert "ReadWriteMany" in template("--set", "replicas=2,database.existingSecret=pg").stderr


def test_blades_get_only_the_ca_of_the_servers_certificate_and_no_pool_may_name_its_secrets():
    settings = settings_of(render("--set", "tls.existingSecret=tls,database.existingSecret=pg"))
    assert {"tls", "pg"} <= set(settings.kubernetes.server_secrets)
    volumes = deployment(Bucket("maya"), Blades(), settings)["spec"]["template"]["spec"]["volumes"]
    secrets = [it["secret"] for it in volumes[-1]["projected"]["sources"] if "secret" in it]
    assert secrets == [{"name": "tls", "items": [{"key": "ca.crt", "path": "ca.crt"}]}]


def test_the_network_policy_admits_only_blades_trusted_networks_and_listed_peers():
    values = "networkPolicy.enabled=true,networkPolicy.from[0].ipBlock.cidr=10.2.0.0/16"
    documents = render("--set", values, "--set", "tractor.trustedNetworks={10.1.0.0/16}")
    policy = named(documents, "NetworkPolicy", "harrow")["spec"]
    assert policy["podSelector"] == named(documents, "Deployment", "harrow")["spec"]["selector"]
    ((blades, *networks),) = (rule["from"] for rule in policy["ingress"])
    labels = deployment(Bucket("maya"), Blades(), settings_of(documents))["spec"]["template"]["metadata"]["labels"]
    assert blades["podSelector"]["matchLabels"].items() <= labels.items()
    assert networks == [{"ipBlock": {"cidr": f"10.{number}.0.0/16"}} for number in (1, 2)]
