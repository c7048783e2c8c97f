// Signs in, then keeps the page that the address names up to date.
// A page is {title(data), load(route, previousData), view(data, route)}; `load` runs again at each refresh.

import { get, signOut } from "./lib/api.js";
import { h, render } from "./lib/dom.js";
import { listenForKeys } from "./lib/keys.js";
import { currentRoute } from "./lib/route.js";
import { app } from "./lib/state.js";
import blades from "./pages/blades.js";
import branches from "./pages/branches.js";
import farm from "./pages/farm.js";
import job from "./pages/job.js";
import jobs from "./pages/jobs.js";
import limits from "./pages/limits.js";
import pools from "./pages/pools.js";
import { signIn } from "./pages/sign-in.js";
import timeline from "./pages/timeline.js";
import { applyTheme, header } from "./widgets/header.js";
import { empty } from "./widgets/parts.js";

const RETRY_SECONDS = 3;
const SECTIONS = { jobs, timeline, farm, blades, pools, branches, limits }; // in the order of the navigation
const root = document.getElementById("app");

let shown = {}; // {route, page, data}, or {route, error}
let unreachable = "";
let timer;
let latest = 0;

function pageFor({ section, id }) {
  if (section === "jobs" && id) return job;
  if (Object.hasOwn(SECTIONS, section)) return SECTIONS[section];
  throw Object.assign(new Error("there is no such page"), { status: 404 });
}

function draw() {
  if (!app.user) return;
  const { route, page, data, error } = shown;
  document.title = data ? `${page.title(data)} · Harrow` : "Harrow";
  const content = data
    ? page.view(data, route)
    : error && empty("This cannot be shown", error, h("a.button", { href: "#/jobs" }, "Go to the jobs"));
  const key = `${route?.section}/${route?.id}`;
  render(root, header(Object.keys(SECTIONS), route?.section, unreachable), h("main", { key }, content));
}

async function refresh(paced = false) {
  clearTimeout(timer);
  const turn = ++latest;
  const route = currentRoute();
  const samePage = route.section === shown.route?.section && route.id === shown.route?.id;
  let seconds = RETRY_SECONDS;
  try {
    const user = app.user ?? (await get("/whoami"));
    const page = pageFor(route);
    const [summary, data] = await Promise.all([
      get("/summary", { paced }),
      page.load(route, samePage ? shown.data : undefined),
    ]);
    if (turn !== latest) return;
    Object.assign(app, { user, summary });
    [shown, unreachable, seconds] = [{ route, page, data }, "", summary.refreshSeconds];
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401 || error.status === 403) {
      signOut();
      [app.user, shown] = [null, {}];
      return signIn(root);
    }
    const passing = !error.status || error.status >= 500;
    unreachable = passing ? error.message : "";
    if (!passing) app.user ??= await get("/whoami").catch(() => null);
    if (!passing || !samePage) shown = { route, error: error.message };
    if (!app.user) render(root, empty("Waiting for the server", error.message));
  }
  timer = setTimeout(() => document.hidden || refresh(true), seconds * 1000);
  draw();
  if (!samePage) scrollTo(0, 0);
}

Object.assign(app, { draw, refresh });
applyTheme();
listenForKeys();
addEventListener("hashchange", () => app.user && refresh());
document.addEventListener("visibilitychange", () => app.user && !document.hidden && refresh());
refresh();
