"""Running the farm, and getting in, in Chromium."""

from playwright.sync_api import expect

from tests.dashboard.browser import press, sign_in
from tests.support.processes import job


def test_a_paused_tier_starts_nothing_and_its_jobs_say_so(page, farm):
    page.get_by_role("link", name="Farm").click()
    press(page, "Pause tier batch")
    expect(page.locator(".banner")).to_have_text("Tier batch is paused")
    jid = farm.submit(job("true", tier="batch"))
    page.goto(f"/#/jobs/{jid}")
    expect(page.locator(".why")).to_contain_text("Tier batch is paused")
    page.go_back()
    press(page, "Resume tier batch")
    assert farm.wait(jid)["phase"] == "Succeeded"


def test_a_blades_pools_are_ordered_assigned_excluded_and_cleared(page, farm):
    def after(*presses):
        press(page, "Pools of blade1", *presses, "Save")
        expect(page.locator("dialog")).to_have_count(0)
        page.reload()
        blade = farm.api.get("/blades/blade1").json()
        return blade["pools"], blade["excludedPools"]

    page.goto("/#/blades")
    assert after("Move nuke up", "Assign default", "Exclude houdini") == (["nuke", "maya", "default"], ["houdini"])
    expect(page.locator("tbody")).to_contain_text("nuke › maya › default")
    assert after("Clear all") == ([], [])


def test_a_pool_is_added_and_removed_and_a_refusal_stays_in_the_form(page, farm):
    page.goto("/#/pools")
    press(page, "Add pool…")
    for name, refusal in ("maya", "exists already"), ("Not A Name", "name"):
        page.get_by_label("Name").fill(name)
        press(page, "Add")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    page.get_by_label("Name").fill("katana")
    press(page, "Add", "Remove pool katana")
    assert farm.api.get("/pools/katana").is_success
    press(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_role("region", name="Pool katana")).to_be_hidden()
    assert farm.api.get("/pools/katana").status_code == 404


def test_editing_a_branch_sends_only_what_changed(page, farm):
    branch = {"kind": "Branch", "metadata": {"name": "prj"}, "spec": {"path": "/prj", "maxRunningTasks": 5}}
    farm.api.put("/branches/prj", json=branch).raise_for_status()
    page.goto("/#/branches")
    press(page, "Edit branch /prj")
    page.get_by_label("Priority", exact=True).fill("120")
    page.get_by_label("Most running tasks").fill("")
    with page.expect_response(lambda response: response.request.method == "PATCH") as saved:
        press(page, "Save")
    assert saved.value.request.post_data_json == {"spec": {"priority": 120, "maxRunningTasks": None}}
    expect(page.get_by_role("row").filter(has_text="prj")).to_contain_text("120")


def test_a_limit_shows_who_holds_it_and_no_page_overflows_a_phone(page, farm):
    farm.api.put("/limits/nuke", json={"kind": "Limit", "metadata": {"name": "nuke"}, "spec": {"max": 2}})
    jid = farm.submit(job("sleep", "60", frames="1-3", limits=["nuke"], owner="dave", title="long" * 40))
    page.set_viewport_size({"width": 360, "height": 700})
    for place, text in [
        ("limits", "2 of 2 in use"),
        ("limits", "dave"),
        (f"jobs/{jid}?task=1", "Limit nuke is 2 of 2"),
        ("jobs", "longlong"),
        ("farm", "2 of 4 slots"),
        ("blades", "2/4"),
        ("pools", "houdini"),
        ("branches", "100%"),
    ]:
        page.goto(f"/#/{place}")
        expect(page.locator("main")).to_contain_text(text)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360, place
    farm.api.delete(f"/jobs/{jid}")


def test_a_shared_link_asks_for_a_token_and_a_user_gets_only_their_own_controls(visitor, farm):
    jid = farm.submit(job("true", name="shared", owner="bob", paused=True))
    visitor.goto(f"/tractor/dashboard/#/jobs/{jid}")
    visitor.get_by_label("Token").fill("wrong")
    press(visitor, "Sign in")
    expect(visitor.get_by_role("alert")).to_contain_text("unknown")
    sign_in(visitor, visitor.url, farm.new_token("alice"))
    expect(visitor).to_have_title("shared · Harrow")
    expect(visitor.locator("main button")).to_have_count(0)
    assert visitor.context.cookies() == []
    farm.api.delete("/tokens/alice")
    expect(visitor.get_by_label("Token")).to_be_visible()


def test_single_sign_on_needs_no_form_and_a_lost_server_is_said_and_survived(visitor, start_farm):
    farm = start_farm(settings={"access": {"signOn": {"proxies": ["127.0.0.1/32"], "userHeader": "X-User"}}})
    visitor.set_extra_http_headers({"X-User": "wendy"})
    visitor.goto(farm.url)
    expect(visitor.locator(".account")).to_contain_text("wendy")
    expect(visitor.locator("main")).to_contain_text("No jobs yet")
    farm.kill_server()
    expect(visitor.get_by_role("alert")).to_contain_text("The server does not answer")
    farm.start().submit(job("true", name="afterwards"))
    expect(visitor.locator("tbody .title")).to_have_text("afterwards")
    expect(visitor.get_by_role("alert")).to_be_hidden()


def test_the_theme_is_remembered(page):
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_the_keys_are_listed_with_one_digit_for_each_section(page):
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text(f"1 … {page.locator('.top nav a').count()}Go to a section")


def test_a_hidden_tab_stops_asking_and_catches_up_when_shown(visitor, farm):
    def set_hidden(hidden):
        visitor.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    visitor.clock.install()
    sign_in(visitor, farm.url, farm.token)
    set_hidden(True)
    asked = []
    visitor.on("request", lambda request: "/summary" in request.url and asked.append(request.url))
    visitor.clock.run_for(600_000)
    farm.submit(job("true", name="meanwhile"))
    set_hidden(False)
    expect(visitor.get_by_role("link", name="meanwhile")).to_be_visible()
    assert asked[0].endswith("/summary")  # not the paced request of a timer


def test_the_timeline_of_an_empty_farm_shows_its_first_job_without_waiting_for_its_turn(visitor, start_farm):
    farm = start_farm()
    sign_in(visitor, f"{farm.url}/#/timeline", farm.token)
    expect(visitor.locator("main")).to_contain_text("Nothing to forecast")
    farm.submit(job("true", name="first"))
    expect(visitor.locator("tbody .title")).to_have_text("1 first")
