import pytest

from harrow_operator.blades.symptoms import container_ends, fate


def restarted(reason, code):
    """As the kubelet reports a container that ended once and runs again."""
    status = {"name": "render", "restartCount": 1, "state": {"running": {}}}
    status["lastState"] = {"terminated": {"reason": reason, "exitCode": code}}
    return {
        "metadata": {"name": "maya-1"},
        "spec": {"containers": [{"name": "render"}]},
        "status": {"phase": "Running", "containerStatuses": [status]},
    }


@pytest.mark.parametrize(
    ("reason", "code", "cause"), [("OOMKilled", 137, "memory"), ("OOMKilled", 0, "lost"), ("Error", 137, "lost")]
)
def test_only_a_container_that_itself_died_of_memory_counts_as_out_of_memory(reason, code, cause):
    assert container_ends(pod := restarted(reason, code)) == 1
    assert fate(pod, earlier_ends=0, silent=False).cause == cause


def test_an_earlier_containers_end_is_not_blamed_on_later_tasks():
    assert fate(restarted("OOMKilled", 137), earlier_ends=1, silent=False).cause == "evicted"
