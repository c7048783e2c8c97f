import json
import subprocess

import pytest

from harrow import Client
from harrow.errors import Forbidden, Unauthenticated
from tests.cluster.cluster import job, manifest, until
from tests.support.processes import HARROW


def account(cluster, name, role=None):
    """Returns its user name and a token."""
    cluster.kubectl("create", "serviceaccount", name)
    if role:
        cluster.kubectl(
            "create", "rolebinding", name, f"--clusterrole=harrow-{role}", f"--serviceaccount=harrow:{name}"
        )
    return f"system:serviceaccount:harrow:{name}", cluster.kubectl("create", "token", name)


def test_kubernetes_tokens_work_and_rbac_decides_the_role(cluster):
    for role in "user", "wrangler", "admin":
        name, token = account(cluster, f"api-{role}", role)
        who = Client(cluster.url, token).whoami()
        assert (who["name"], who["role"]) == (name, role)
    with pytest.raises(Forbidden, match="harrow-user"):
        Client(cluster.url, account(cluster, "nobody")[1]).whoami()
    for audience in "harrow.farm", "elsewhere":  # neither is for Kubernetes, nor bound to a blade's pod
        with pytest.raises(Unauthenticated):
            Client(cluster.url, cluster.kubectl("create", "token", "api-admin", f"--audience={audience}")).whoami()


def test_kubectl_users_are_held_to_their_own_jobs_and_wranglers_are_not(cluster):
    (artist, _), (wrangler, _) = account(cluster, "artist", "user"), account(cluster, "wrangler", "wrangler")

    def refusal(user, *arguments, text=None):
        return cluster.attempt("kubectl", f"--as={user}", *arguments, text=text).stderr

    def create(user, name, owner):
        return refusal(user, "create", "-f", "-", text=json.dumps(job(name, "true", owner=owner, paused=True)))

    assert f"spec.owner must be {artist}" in create(artist, "mine", "alice")
    assert "spec.owner must be" in create(artist, "mine", None)
    assert create(artist, "mine", artist) == create(wrangler, "hers", "alice") == ""
    resume = "--type=merge", "-p", '{"spec": {"priority": 1}}'
    assert "only a wrangler" in refusal(artist, "patch", "hjob", "hers", *resume)
    assert "only a wrangler" in refusal(artist, "delete", "hjob", "hers")
    assert "forbidden" in refusal(wrangler, "create", "-f", "-", text=json.dumps(manifest("Pool", "theirs")))
    assert refusal(wrangler, "patch", "hjob", "mine", *resume) == refusal(artist, "delete", "hjob", "mine") == ""


def test_a_job_from_git_never_reruns_and_an_edit_of_what_git_says_is_warned_about(cluster):
    def sync():
        text = json.dumps(job("synced", "true", pool="default", priority=1))
        options = "--server-side", "--field-manager=argocd-controller", "--force-conflicts"
        cluster.kubectl("apply", *options, "-f", "-", text=text)
        cluster.complete("synced")

    sync()
    cluster.api.edit("Job", "synced", {"comment": "not in Git"})
    farm = {"HARROW_URL": cluster.url, "HARROW_TOKEN": cluster.token}
    edit = subprocess.run(
        [HARROW, "edit", "synced", "priority=5"], env=farm, capture_output=True, text=True, check=True
    )
    warnings = [event["detail"] for event in cluster.api.events("synced") if event["action"] == "warn"]
    assert warnings == ["Argo CD manages spec.priority, and may revert this edit"]
    assert f"Warning: {warnings[0]}" in edit.stderr
    until(lambda: "MayBeReverted" in cluster.events("synced"), "an Event")
    sync()
    assert cluster.outcomes("synced") == [["succeeded"]]
