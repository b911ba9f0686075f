// Talks to the coordinator, and shows the view that the address names.

import { make } from "./dom.js";
import * as views from "./views.js";

const REFRESH_MS = 1500;
const find = (selector) => document.querySelector(selector);

/** Resolves to null if the caller has to sign in. The token lasts as long as the tab. */
async function call(path, { body, signal } = {}) {
  const headers = sessionStorage.token ? { authorization: `Bearer ${sessionStorage.token}` } : {};
  const request = body ? { method: "POST", body: JSON.stringify(body) } : {};
  if (body) headers["content-type"] = "application/json";
  const response = await fetch(`api/${path}`, { ...request, headers, signal });
  if (response.status !== 401) return answerOf(response);
  sessionStorage.removeItem("token");
  show("sign-in");
  return null;
}

async function answerOf(response) {
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const answer = isJson ? await response.json() : { error: await response.text() };
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function complain(element, error) {
  element.hidden = !error;
  element.textContent = error instanceof TypeError ? "The coordinator cannot be reached." : (error?.message ?? "");
}

function show(name) {
  for (const view of document.querySelectorAll("main")) view.hidden = view.id !== name;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.classList.toggle("current", tab.hash === { cluster: "#/", sql: "#/sql" }[name]);
  }
  find("nav").hidden = name === "sign-in";
}

const drawn = new Map();

/** Leaves an element alone while its data is the same, so that a selection or a click is not lost. */
function draw(selector, data, build) {
  const text = JSON.stringify(data);
  if (drawn.get(selector) === text) return;
  drawn.set(selector, text);
  const scrolled = find(`${selector} .graph`)?.scrollLeft;
  find(selector).replaceChildren(...[build()].flat());
  const graph = find(`${selector} .graph`);
  if (graph) graph.scrollLeft = scrolled ?? (graph.scrollWidth - graph.clientWidth) / 2;
}

async function load(isCurrent) {
  const id = location.hash.match(/^#\/query\/([0-9a-f-]+)$/)?.[1];
  const overview = await call("overview");
  if (!overview || !isCurrent()) return false;
  find("#version").textContent = overview.version;
  find("#user").textContent = overview.user ?? "";
  find("#sign-out").hidden = !overview.user;
  if (id) {
    const report = await call(`queries/${id}`);
    if (!report || !isCurrent()) return false;
    const kill = () => call("sql", { body: { sql: `KILL QUERY '${id}'` } }).finally(refresh);
    // Another query's graph must not pass on how far it was scrolled.
    if (find("#query").dataset.id !== id) find("#query .graph")?.remove();
    find("#query").dataset.id = id;
    show("query");
    draw("#query", report, () => views.query(report, kill));
    return views.isActive(report.query);
  }
  if (location.hash === "#/sql") {
    show("sql");
    return false;
  }
  const filter = find("#filter").value.toLowerCase();
  draw("#figures", overview, () => views.figures(overview));
  draw("#executors", overview.executors, () => views.executors(overview.executors));
  draw("#queries", [overview.queries, filter], () => views.queries(overview.queries, filter));
  show("cluster");
  return true;
}

let latest = 0;

/** Goes on for as long as the view can change. A later call takes over from an earlier one. */
async function refresh() {
  const turn = ++latest;
  const isCurrent = () => turn === latest;
  let canChange = true;
  while (canChange && isCurrent()) {
    try {
      canChange = await load(isCurrent);
      complain(find("#trouble"), null);
    } catch (error) {
      complain(find("#trouble"), error);
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

async function signIn(event) {
  event.preventDefault();
  const form = event.target;
  const pair = new TextEncoder().encode(`${form.user.value}:${form.password.value}`);
  const headers = { authorization: `Basic ${btoa(String.fromCharCode(...pair))}` };
  try {
    sessionStorage.token = (await answerOf(await fetch("api/token", { method: "POST", headers }))).token;
    // Nothing that an earlier user of this tab saw or typed is left.
    location.reload();
  } catch (error) {
    complain(form.querySelector(".error"), error);
  }
}

async function run(event) {
  event.preventDefault();
  if (find("#run").disabled) return;
  const [request, started] = [new AbortController(), performance.now()];
  const setBusy = (isBusy) => ([find("#run").disabled, find("#cancel").hidden] = [isBusy, !isBusy]);
  const tell = (...elements) => find("#result").replaceChildren(...elements);
  find("#cancel").onclick = () => request.abort();
  setBusy(true);
  tell(make("p.outcome", "Running…"));
  try {
    const answer = await call("sql", { body: { sql: find("textarea").value }, signal: request.signal });
    tell(...(answer ? views.result(answer, performance.now() - started) : []));
  } catch (error) {
    const cause = request.signal.aborted ? "Cancelled" : error.message;
    tell(make("pre.error", `${cause}. The list of queries says whether a write had committed.`));
  }
  setBusy(false);
}

find("#sign-in form").onsubmit = signIn;
find("#sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
find("#sql form").onsubmit = run;
find("textarea").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(event);
};
find("#filter").oninput = refresh;
addEventListener("hashchange", refresh);
refresh();
