import json

from tests.cluster.cluster import held, job, manifest, pool, template, until


def test_shrinking_takes_only_idle_blades_and_busy_ones_cannot_be_evicted(cluster):
    cluster.apply(
        pool("shrink", max=10),
        job("shrink", f"{held('shrink-most')}; [ $(FRAME) -gt 2 ] || {held('shrink')}", "1-10"),
    )
    cluster.running("shrink", 10)
    cluster.release("shrink-most")
    busy = cluster.running("shrink", 2)
    until(lambda: cluster.pods("shrink").keys() == set(busy), "the eight idle pods to go")
    for name, pod in cluster.pods("shrink").items():
        marks = pod["metadata"]["annotations"]
        assert "deletionTimestamp" not in pod["metadata"]
        assert marks["karpenter.sh/do-not-disrupt"] == "true"
        assert marks["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        path = f"/api/v1/namespaces/harrow/pods/{name}/eviction"
        assert (
            "disruption budget" in cluster.attempt("kubectl", "create", "--raw", path, "-f", "-", text=eviction).stderr
        )
    cluster.patch("hpool", "shrink", blades={"min": 1})
    cluster.release("shrink")
    cluster.complete("shrink")
    assert cluster.outcomes("shrink") == [["succeeded"]] * 10

    def one_that_pins_no_node():
        marks = [pod["metadata"]["annotations"] for pod in cluster.pods("shrink").values()]
        return [it["cluster-autoscaler.kubernetes.io/safe-to-evict"] for it in marks] == ["true"]

    until(one_that_pins_no_node, "the pool's min")
    cluster.kubectl("delete", "hpool", "shrink")
    cluster.emptied("shrink")


def test_a_frozen_blade_is_ended_and_its_task_runs_again_even_if_it_was_draining(cluster):
    cluster.apply(pool("frozen", max=2), job("frozen", held("frozen"), "1-2"))
    pods = cluster.running("frozen", 2)
    cluster.kubectl("delete", "pod", pods[0], "--wait=false")
    until(lambda: cluster.api.blade(pods[0])["state"] == "draining", "it to drain")
    for name in pods:  # the agent is the child of the first process, which no signal from inside can stop
        cluster.kubectl("exec", name, "-c", "render", "--", "sh", "-c", "kill -STOP -1")
    until(lambda: not cluster.pods("frozen").keys() & set(pods), "both pods to go")
    cluster.release("frozen")
    cluster.complete("frozen")
    assert cluster.outcomes("frozen") == [["lost", "succeeded"]] * 2


def test_blades_that_retire_while_work_keeps_coming_never_cost_an_attempt(cluster):
    cluster.apply(pool("churn", max=2, maxIdleSeconds=0, maxLifeSeconds=1), job("churn", "sleep 0.2", "1-30"))
    cluster.complete("churn")
    assert cluster.outcomes("churn") == [["succeeded"]] * 30
    assert len({task["last"]["blade"] for task in cluster.api.tasks("churn")}) > 2
    cluster.emptied("churn")


def test_slow_pods_count_as_capacity_stay_while_needed_and_go_when_not(cluster):
    script = f"trap exit TERM; {held('slow')}"
    pull = template()["spec"]["containers"][0] | {"name": "pull", "command": ["sh", "-c", script]}
    slow = template(initContainers=[pull])
    cluster.apply(pool("slow", template=slow), job("slow", "true", "1-2"))
    pods = until(lambda: len(found := cluster.pods("slow")) == 2 and found.keys(), "two pods")

    def warned():
        return all(any(name in event["detail"] for event in cluster.api.events()) for name in pods)

    until(warned, "the warning about slow launches")
    assert cluster.pods("slow").keys() == pods
    assert cluster.condition("hpool", "slow", "Ready")
    cluster.patch("hjob", "slow", maxActive=1)
    until(lambda: len(cluster.pods("slow")) == 1, "one to go")
    cluster.release("slow")
    cluster.complete("slow")
    assert {task["last"]["blade"] for task in cluster.api.tasks("slow")} < pods


def test_a_new_template_lets_running_tasks_finish_and_they_still_count(cluster):
    def version(name, image):
        made = template(image)
        made["spec"]["containers"][0]["env"] = [{"name": "VERSION", "value": name}]
        return made

    script = f"echo on $VERSION; {held('rollout')}"
    cluster.apply(
        manifest("Limit", "rollout", max=1),
        pool("rollout", template=version("old", "local/busybox:1")),
        job("rollout", script, "1-3", limits=["rollout"]),
    )
    (old,) = cluster.running("rollout")
    cluster.apply(pool("rollout", template=version("new", "local/pause:1")))
    until(lambda: "deletionTimestamp" in cluster.pods("rollout")[old]["metadata"], "the old pod to drain")
    until(lambda: cluster.get("hlimit", "rollout")["status"]["inUse"] == 1, "the limit's status")
    assert cluster.running("rollout") == [old]
    cluster.patch("hlimit", "rollout", max=2)
    assert old in cluster.running("rollout", 2)
    cluster.release("rollout")
    cluster.complete("rollout")
    assert cluster.outcomes("rollout") == [["succeeded"]] * 3
    assert "on old" in cluster.log("rollout", 1) and "on new" in cluster.log("rollout", 3)


def test_each_kind_of_failed_launch_is_told_in_kubernetes_words_and_mended_by_an_edit(cluster):
    cluster.apply(job("failing", "true"))
    for broken, reason, words in (
        (template("127.0.0.1:1/absent:1"), "ErrImagePull", "127.0.0.1:1/absent:1"),
        (template(nodeSelector={"card": "none"}), "Unschedulable", "node affinity/selector"),
        (template(hostNetwork=True), "FailedCreate", "PodSecurity"),
        (template(nodeSelecter={}), "TemplateRefused", "nodeSelecter"),
    ):
        cluster.apply(pool("failing", template=broken))
        assert words in cluster.condition("hpool", "failing", "Ready", "False", reason)["message"]
        assert words in until(lambda: cluster.events("failing").get(reason), "an Event")  # noqa: B023
        assert words in str(cluster.api.why("failing"))
    cluster.apply(pool("failing", template=template(serviceAccountName="harrow")))
    until(lambda: "the server's own" in cluster.condition("hpool", "failing", "Ready", "False")["message"], "the guard")
    cluster.apply(pool("failing"))
    cluster.complete("failing")
    cluster.condition("hpool", "failing", "Ready")


def test_a_crash_loop_and_a_volume_that_cannot_be_mounted_are_told_too(cluster):
    crash = {"name": "prepare", "image": "local/busybox:1", "command": ["sh", "-c", "echo no licence file; exit 7"]}
    unmountable = template(volumes=[{"name": "frames", "configMap": {"name": "plug-ins"}}])
    cluster.apply(pool("crashing", min=1, template=template(initContainers=[crash])))
    cluster.apply(pool("unmounted", min=1, template=unmountable))
    assert "no licence file" in cluster.condition("hpool", "crashing", "Ready", "False", "CrashLoopBackOff")["message"]
    cluster.kubectl("delete", "hpool", "crashing")
    assert "plug-ins" in cluster.condition("hpool", "unmounted", "Ready", "False", "FailedMount")["message"]
    cluster.kubectl("create", "configmap", "plug-ins")
    cluster.condition("hpool", "unmounted", "Ready")
    cluster.kubectl("delete", "hpool", "unmounted")


def test_the_task_of_a_pod_deleted_by_force_is_ended_and_runs_again(cluster):
    script = f"echo started; {held('forced')}"
    cluster.apply(pool("forced", max=1), job("forced", script))
    (first,) = cluster.running("forced")
    shells = until(lambda: cluster.processes(script), "the task's process")
    cluster.kubectl("delete", "pod", first, "--force", "--grace-period=0")
    until(lambda: not any(shell.is_running() for shell in shells), "the first attempt's process to end")
    until(lambda: cluster.running("forced") != [first], "another pod to take it")
    cluster.release("forced")
    cluster.complete("forced")
    assert cluster.outcomes("forced") == [["lost", "succeeded"]]


def test_a_task_killed_for_memory_succeeds_on_the_larger_size(cluster):
    sizes = [{"name": name, "resources": {"memory": memory}} for name, memory in (("s", "96Mi"), ("l", "512Mi"))]
    cluster.apply(pool("memory", sizes=sizes), job("memory", "dd if=/dev/zero of=/dev/null bs=200M count=1"))
    cluster.complete("memory")
    first, second = cluster.api.task("memory", 1)["history"]
    assert "memory" in first["reason"] and first["blade"].startswith("memory-s-")
    assert second["outcome"] == "succeeded" and second["blade"].startswith("memory-l-")


def test_a_limit_of_two_with_a_hundred_ready_tasks_starts_two_pods(cluster):
    cluster.apply(manifest("Limit", "two", max=2), pool("limited", max=100))
    cluster.apply(job("limited", held("limited"), "1-100", limits=["two"]))
    cluster.running("limited", 2)
    assert len(cluster.pods("limited")) == 2
    until(lambda: cluster.get("hpool", "limited")["status"]["buckets"][0]["busy"] == 2, "the bucket's status")
    assert cluster.get("hpool", "limited")["status"]["buckets"][0]["readyTasks"] == 98
    cluster.release("limited")
    cluster.complete("limited")
    assert len({task["last"]["blade"] for task in cluster.api.tasks("limited")}) == 2
