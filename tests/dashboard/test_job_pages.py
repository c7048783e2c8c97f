"""A night shift, in Chromium, against a real server and a real blade."""

import re
import sys
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import press
from tests.support import wait_until
from tests.support.processes import job

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def spec_of(farm, jid):
    return farm.api.get(f"/jobs/{jid}").json()["spec"]


def test_a_wrangler_finds_a_failed_frame_reads_its_log_and_retries_it(page, farm, tmp_path):
    script = f'[ $FRAME != 103 -o -e {tmp_path}/fixed ] || {{ echo "Error: no texture $FRAME"; exit 3; }}; echo fine'
    jid = farm.submit(job("sh", "-c", script, name="shot010", frames="101-106"))
    assert farm.wait(jid)["phase"] == "Failed"
    page.get_by_role("link", name="With errors").click()
    page.get_by_role("link", name="shot010").click()
    expect(page.locator(".causes")).to_contain_text("Error: no texture 103")
    page.get_by_label("main 103: error").click()
    task = page.get_by_role("complementary", name="Task")
    expect(task.get_by_label("Log", exact=True)).to_contain_text("Error: no texture 103")
    (tmp_path / "fixed").touch()
    press(task, "Retry")
    expect(page.get_by_label("main 103: done")).to_be_visible()
    expect(task.get_by_label("Log", exact=True)).to_contain_text("fine\n")
    expect(task.locator("tbody .badge")).to_have_text(["Succeeded", "Failed"])
    expect(page.locator(".column.mostSeconds")).to_have_count(6)
    page.get_by_role("link", name="History").click()
    expect(page.get_by_role("row").filter(has_text="retry task 3")).to_contain_text("admin")


def test_scouts_are_approved_and_a_job_that_keeps_failing_says_so_once(page, farm):
    command = ["sh", "-c", "case $FRAME in 1|5|9) ;; *) exit 3;; esac"]
    steps = [{"name": "a", "frames": "1-9", "scouts": "untilApproved", "command": command}]
    page.goto(f"/#/jobs/{farm.submit(job(steps=steps, haltAfter=2, maxActive=1))}")
    press(page, "Approve")
    expect(page.locator(".why h2")).to_have_text("Why it failed")
    expect(page.locator(".why p")).to_have_text([re.compile("after 2 tasks in a row failed.*What helps: mend")])


def test_a_failure_that_is_no_obstacle_is_shown_too(page, farm):
    """Only a cluster can lose its store and keep its jobs, so that condition is put into a real reply."""
    farm.wait(jid := farm.submit(job("false")))
    overview = farm.api.get(f"/jobs/{jid}/overview?labels=true").json()
    overview["conditions"][0] |= {"reason": "StoreLost", "message": "the store lost this job"}
    page.route("**/overview*", lambda route: route.fulfill(json=overview))
    page.goto(f"/#/jobs/{jid}")
    expect(page.locator(".why")).to_have_text("Why it failedThe store lost this job")


def test_a_warning_in_a_reply_is_shown(page, farm):
    """Only a cluster has GitOps tools to warn of, so the header is put into a real reply."""
    jid = farm.submit(job("true", service="absent"))

    def warn(route):
        reply = route.fetch()
        route.fulfill(response=reply, headers=reply.headers | {"Warning": '299 - "Flux may revert this edit"'})

    page.route(re.compile("/(bulk|pause)$"), warn)
    page.goto(f"/#/jobs/{jid}")
    press(page, "Pause")
    expect(page.get_by_role("status")).to_contain_text("Flux may revert this edit")


def test_retry_on_a_stale_page_spares_the_render_that_someone_else_restarted(page, farm, tmp_path):
    jid = farm.submit(job("sh", "-c", f"test -e {tmp_path}/fixed && sleep 60"))
    farm.wait(jid)
    page.goto(f"/#/jobs/{jid}")
    expect(page.locator(".causes")).to_be_visible()
    page.route("**/overview*", lambda route: route.abort())
    (tmp_path / "fixed").touch()
    farm.api.post(f"/jobs/{jid}/retry")
    wait_until(lambda: farm.tasks(jid)[0]["state"] == "active")
    press(page.locator(".causes"), "Retry")
    expect(page.get_by_role("status")).to_contain_text("Retried 0 tasks")
    farm.api.delete(f"/jobs/{jid}")


def test_neither_a_dropped_request_nor_a_task_that_is_not_there_hides_the_job(page, farm):
    jid = farm.submit(job("true", frames="1-3", paused=True))
    page.route("**/overview*", lambda route: route.abort(), times=1)
    page.goto(f"/#/jobs/{jid}?task=500")
    page.locator("main:not(:has(.search))").wait_for()
    assert "has no task 500; its tasks are 1 to 3" in page.inner_text("main")
    expect(page.get_by_label("main 2: ready")).to_be_visible()


def test_jobs_are_reprioritised_moved_and_deleted_in_bulk(page, farm):
    jids = [farm.submit(job("true", name=f"wedge{number}", paused=True)) for number in range(4)]
    page.get_by_label("Search jobs").fill("WEDGE")
    expect(page).to_have_url(f"{farm.url}/#/jobs?search=WEDGE")
    expect(page.locator("tbody .title")).to_have_text(["wedge3", "wedge2", "wedge1", "wedge0"])
    page.get_by_label(f"Select job {jids[0]}", exact=True).click()
    page.get_by_label(f"Select job {jids[2]}", exact=True).click(modifiers=["Shift"])
    press(page, "Priority…")
    page.get_by_role("spinbutton", name="Priority").fill("7.5")
    press(page, "Set")
    expect(page.get_by_role("status")).to_contain_text("Set the priority of 3 jobs")
    assert [spec_of(farm, jid).get("priority", 0) for jid in jids] == [7.5, 7.5, 7.5, 0]
    press(page, "Tier…")
    page.get_by_role("dialog").get_by_role("combobox").select_option("rush")
    press(page, "Set")
    expect(page.locator("tbody").get_by_role("link", name="rush")).to_have_count(3)
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator("tbody .title")).to_have_text(["wedge3"])


def test_a_new_filter_drops_the_selection_and_a_saved_one_comes_back(page, farm):
    jid = farm.submit(job("true", name="kept", owner="carol", paused=True))
    page.get_by_label(f"Select job {jid}", exact=True).click()
    page.goto("/#/jobs?owner=carol&phase=Paused&sort=title&order=up")
    expect(page.get_by_label("Selected jobs")).to_be_hidden()
    press(page, "Save filter…")
    page.get_by_label("Name").fill("Carol / held")
    press(page, "Save")
    expect(page.locator(".chip.current a")).to_have_text("Carol / held")
    page.goto("/")
    page.get_by_role("link", name="Carol / held").click()
    expect(page.locator("tbody .title")).to_have_text(["kept"])


def test_markup_in_a_title_a_step_a_log_or_a_branch_shows_as_text(page, farm):
    steps = [{"name": MARKUP, "command": ["sh", "-c", f"echo '{MARKUP}'; exit 1"]}]
    jid = farm.submit(job(steps=steps, title=MARKUP, owner="<i>eve", branch=f"/{MARKUP}"))
    branch = farm.wait(jid)["branch"]
    for place, element, text in [
        ("jobs?search=onerror", "tbody", MARKUP),
        (f"jobs/{jid}?tab=spec", "h1", MARKUP),
        (f"jobs/{jid}?tab=spec", ".spec", f"/{MARKUP}"),
        (f"jobs/{jid}?task=1", "task-log pre", MARKUP),
        (f"jobs/{jid}?task=1", ".causes code", MARKUP),
        ("branches", "tbody", branch.split("/")[1]),
    ]:
        page.goto(f"/#/{place}")
        expect(page.locator(element)).to_contain_text(text)
        assert page.locator("main img").count() == 0


def test_a_log_of_100_mb_is_followed_and_searched_a_window_at_a_time(page, farm, tmp_path):
    script = f"""
import os, time
for block in range(100):
    print(("é" * 49 + ".\\n") * 10_000 + f"block {{block}} ends")
while not os.path.exists("{tmp_path}/go"):
    time.sleep(0.05)
print("the very end")"""
    jid = farm.submit(job(sys.executable, "-uX", "utf8", "-c", script))
    page.goto(f"/#/jobs/{jid}?task=1")
    log = page.get_by_label("Log", exact=True)
    expect(log).to_contain_text("block 99 ends", timeout=60_000)
    (tmp_path / "go").touch()
    expect(log).to_contain_text("the very end")
    assert len(log.text_content()) < 200_000
    page.get_by_label("Find in log").fill("BLOCK 23 ends")
    page.keyboard.press("Enter")
    expect(log.locator("mark")).to_have_text("block 23 ends")
    expect(log.locator("mark")).to_be_in_viewport()
    press(page, "Start")
    expect(log).to_contain_text(f"/J{jid}/T1/")


def test_one_failed_frame_in_a_million_is_two_clicks_away(page, farm):
    jid = farm.submit(job("true", frames="1-1000000", paused=True))
    farm.api.post(f"/jobs/{jid}/kill", json={"tids": [654_321]}).raise_for_status()
    page.goto(f"/#/jobs/{jid}")
    expect(page.locator(".why")).to_contain_text("The job is paused")
    page.get_by_label("main from 654001: error").click()
    page.get_by_label("main 654321: error").click()
    expect(page.get_by_role("complementary")).to_contain_text("Killed by admin")
    page.get_by_label("main 654323: ready").click(modifiers=["Shift"])
    expect(page.get_by_role("complementary")).to_contain_text("3 tasks chosen")
    press(page.get_by_role("complementary"), "Skip")
    press(page.get_by_role("dialog"), "Skip")
    expect(page.locator(".cells .skipped")).to_have_count(3)


def test_a_job_shows_its_step_graph_or_its_tree(page, farm):
    steps = [
        {"name": "movie", "command": ["true"], "needs": [{"step": "render"}]},
        {"name": "render", "command": ["true"], "frames": "1-3"},
    ]
    page.goto(f"/#/jobs/{farm.submit(job(steps=steps))}")
    expect(page.locator(".step")).to_have_text(["movie1/1", "render3/3"])
    movie, render = (step.bounding_box()["x"] for step in page.locator(".step").all())
    assert render < movie
    script = "Job -title t -subtasks {Task all -subtasks {Task frame -subtasks {Task shadow -cmds {RemoteCmd true}}}}"
    jid = farm.api.post("/scripts", content=script).raise_for_status().json()["status"]["jid"]
    page.goto(f"/tractor/tv/#jid={jid}")
    press(page, "Subtasks of frame")
    expect(page.locator(".tree .title")).to_have_text(["all", "frame", "shadow"])


def test_the_keyboard_alone_finds_selects_and_resumes_a_job(page, farm):
    jid = farm.submit(job("true", name="typed", paused=True))
    page.keyboard.type("/typed")
    expect(page.locator("tbody .title")).to_have_text(["typed"])
    page.keyboard.press("Escape")
    page.keyboard.type("jxu")
    wait_until(lambda: farm.status(jid)["phase"] == "Succeeded")
    expect(page.locator("tbody .badge")).to_have_text("Succeeded")
    page.keyboard.press("Enter")  # the refresh has left the focus where it was
    expect(page).to_have_title("typed · Harrow")


def test_the_timeline_and_the_job_show_a_missed_deadline(page, farm):
    steps = [{"name": "render", "command": ["sleep", "60"], "frames": "1-10", "expectedSeconds": 600}]
    deadline = (datetime.now(UTC) + timedelta(minutes=30)).isoformat()
    jid = farm.submit(job(steps=steps, name="overdue", maxActive=1, deadline=deadline))
    farm.api.get("/forecast").raise_for_status()
    page.get_by_role("link", name="Timeline").click()
    row = page.get_by_role("row").filter(has_text="overdue")
    expect(row.locator(".alarm")).to_contain_text("maxActive")
    run, mark = (row.locator(part).bounding_box() for part in (".run", ".deadline"))
    assert (mark["x"] - run["x"]) / run["width"] == pytest.approx(0.3, abs=0.03)
    row.get_by_role("link", name="overdue").click()
    expect(page.locator("main")).to_contain_text("It will miss its deadline")
    expect(page.locator(".job-head")).to_contain_text("Finish≈")
    farm.api.delete(f"/jobs/{jid}")


@pytest.mark.parametrize(("deadline", "year"), [("0001-01-01T00:00:00Z", "1"), ("9999-12-31T23:59:59Z", "9999|10000")])
def test_a_far_deadline_is_shown_with_its_year(page, farm, deadline, year):
    jid = farm.submit(job("true", name="far", paused=True, deadline=deadline))
    page.get_by_role("link", name="far", exact=True).click()
    shown = page.locator(".job-head dl div").filter(has_text="Deadline").locator("time")
    expect(shown).to_have_text(re.compile(rf"(Jan|Dec).* ({year})$"))
    farm.api.delete(f"/jobs/{jid}")
