"""Which pool a spooled job goes to when the site has no rule, and whether blades then start for it."""

import pytest

from harrow_api.tractor.placement import pool_for
from harrow_api.tractor.script.statements import Notes
from harrow_engine.policy import Policy
from harrow_engine.settings import Settings
from tests.support import wait_until
from tests.tractor import client

IMAGE = {"spec": {"containers": [{"name": "render", "image": "prman"}]}}
GENERAL = {"provides": ["PixarRender"], "template": IMAGE}
NUKE = {"provides": ["Nuke"], "template": IMAGE}
NONE_STARTS = "no blade is started for this job: no pool with a blades.max provides {%s}"


@pytest.mark.parametrize(
    ("pools", "service", "pool", "notes"),
    [
        pytest.param({}, "", "default", [], id="blades are started by hand"),
        pytest.param({"linux": GENERAL, "comp": NUKE}, "", "linux", [], id="it asks for nothing"),
        pytest.param({"a": NUKE | {"max": 0}, "b": NUKE}, "Nuke", "b", [], id="an imported pool is still at 0"),
        pytest.param({"default": {}, "linux": GENERAL}, "PixarRender", "linux", [], id="default has no renderer"),
        pytest.param({"default": {"template": IMAGE}, "gpu": GENERAL}, "", "default", [], id="default has one"),
        pytest.param({"default": {}, "comp": NUKE}, "", "default", [], id="only default is for any work"),
        pytest.param({"comp": NUKE}, "", "default", [NONE_STARTS % "PixarRender"], id="no pool is for any work"),
        pytest.param({"comp": NUKE}, "Maya", "default", [NONE_STARTS % "Maya"], id="no pool has the key"),
    ],
)
def test_a_job_goes_to_a_pool_that_can_grow_for_it_or_is_told_that_none_does(pools, service, pool, notes):
    policy = Policy(Settings.parse({"pools": {name: {"blades": blades} for name, blades in pools.items()}}))
    found = Notes()
    assert (pool_for(policy, service, [], found), list(found)) == (pool, notes)


def test_a_script_that_names_no_service_starts_a_blade_from_zero(start_farm):
    pools = {"linux": {"blades": {"provides": ["PixarRender"], "maxIdleSeconds": 0}}}
    farm = start_farm("--local-blades", "--trust", "127.0.0.1/32", settings={"pools": pools})
    jid = client.spool(farm.port, "Job -subtasks {Task a -cmds {RemoteCmd true}}")
    assert farm.wait(jid)["phase"] == "Succeeded"
    wait_until(lambda: not farm.api.get("/blades").json()["items"], "the idle blade to end")
