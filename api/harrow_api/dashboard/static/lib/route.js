// All that a page shows is in its address, #/SECTION/ID?PARAMETERS, so any view can be shared.

import { queryString } from "./api.js";
import { app } from "./state.js";

export function currentRoute() {
  const tractorJob = location.hash.match(/\bjid=(\d+)/);
  const hash = !location.hash.startsWith("#/") && tractorJob ? `#/jobs/${tractorJob[1]}` : location.hash;
  const [, section, id = "", query] = hash.match(/^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  return { section: section || "jobs", id, params: Object.fromEntries(new URLSearchParams(query)) };
}

export const linkTo = (place, params = {}) => `#/${place}${queryString(params)}`;

/** The present page with some parameters changed; null removes one. */
export function linkWith(changes) {
  const { section, id, params } = currentRoute();
  return linkTo(id ? `${section}/${id}` : section, { ...params, ...changes });
}

/** The job's page with this task open; null closes it. */
export const taskLink = (tid) => linkWith({ task: tid, through: null });

/** For what changes with each keystroke: it leaves no trail in the history. */
export function setParams(changes) {
  history.replaceState(null, "", linkWith(changes));
  return app.refresh();
}
