// The server. The token goes in a header and never in a cookie, so no other site can act with it.

const TOKEN = "harrow.token";
const READ_SECONDS = 30;

export const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);
export const keepToken = (secret, lasting) => (lasting ? localStorage : sessionStorage).setItem(TOKEN, secret);

export function signOut() {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
}

/** A tag for templates: path`/jobs/${name}` escapes the name. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "" && value !== false);
  const query = new URLSearchParams(given.flatMap(([name, value]) => [value].flat().map((one) => [name, one])));
  return query.size ? `?${query}` : "";
}

export async function request(url, { headers, ...options } = {}) {
  const authorization = token() ? { Authorization: `Bearer ${token()}` } : {};
  const response = await fetch(url, { ...options, cache: "no-store", headers: { ...authorization, ...headers } }).catch(
    () => {
      throw new Error("the server does not answer");
    },
  );
  if (response.ok || response.status === 416) return response; // 416: a log has nothing new
  const { detail } = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

export async function get(route, parameters = {}) {
  const signal = AbortSignal.timeout(READ_SECONDS * 1000);
  const read = () => request(`/api/v1${route}${queryString(parameters)}`, { signal });
  // A browser drops the requests under way whenever one of the computer's networks changes.
  return (await read().catch((error) => (error.status ? Promise.reject(error) : read()))).json();
}

export const list = async (route, parameters) => (await get(route, parameters)).items;
export const namesOf = async (plural) => (await list(`/${plural}`)).map((it) => it.metadata.name);

export async function send(method, route, body) {
  const content = body ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : {};
  const response = await request(`/api/v1${route}`, { method, ...content });
  for (const [quoted] of (response.headers.get("Warning") ?? "").matchAll(/"(?:[^"\\]|\\.)*"/g)) {
    dispatchEvent(new CustomEvent("farm-warning", { detail: JSON.parse(quoted) }));
  }
  return response.status === 204 ? null : response.json();
}
