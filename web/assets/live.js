// Keeps a page up to date, and carries out its buttons. The server draws everything.

import { byId, localise, morph, on, patch, post, revealChosen, say, scaleGraph } from "./page.js";

/** Times such as "5m ago" change though the queue does not. */
const STALE_MS = 10000;
const BUSY_STALE_MS = 1500;

/** @type {EventSource | undefined} */
let events;
let timer = 0;
let notBefore = 0;
let isFetching = false;
let isOutdated = false;

/** A browser has few connections to one server, so a page that is out of sight gives its own up. */
function listen() {
  const address = document.hidden ? undefined : byId("main").dataset.events;
  if (address && events?.url === new URL(address, document.baseURI).href && events.readyState !== events.CLOSED) return;
  events?.close();
  events = address ? new EventSource(address) : undefined;
  for (const topic of ["overview", "run", "task", "refusal"]) {
    events?.addEventListener(topic, () => refreshIn(notBefore - performance.now()));
  }
  events?.addEventListener("error", () => refreshIn(1000));
}

/** @param {number} pause */
function refreshIn(pause) {
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

async function refresh() {
  isOutdated = true;
  if (isFetching) return;
  [isFetching, isOutdated] = [true, false];
  const [address, began] = [location.href, performance.now()];
  try {
    const response = await fetch(address);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.status >= 500) throw new Error(response.statusText);
    if (address === location.href) show(page);
    byId("connection").textContent = "";
  } catch {
    byId("connection").textContent = "Not connected: this may be out of date";
  }
  // A heavy page rests longer, so that neither the tab nor the queue is kept busy.
  const rest = Math.min(5 * (performance.now() - began), STALE_MS);
  [isFetching, notBefore] = [false, performance.now() + rest];
  const isBusy = document.querySelector("main .icon.running:not(.tile *)") !== null;
  refreshIn(isOutdated ? 0 : Math.max(rest, isBusy ? BUSY_STALE_MS : STALE_MS));
  listen();
}

/** @param {Document} page */
function show(page) {
  const main = page.getElementById("main");
  if (!main) return;
  const log = document.querySelector(".log");
  const isFollowing = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  const chosen = document.querySelector(".panel")?.id;
  localise(main);
  patch(byId("main"), main);
  morph(/** @type {Element} */ (document.querySelector("title")), page.querySelector("title") ?? main);
  scaleGraph();
  const isAnother = chosen !== document.querySelector(".panel")?.id;
  if (isAnother) revealChosen();
  if (isFollowing || isAnother) followLog();
}

function followLog() {
  const log = document.querySelector(".log");
  log?.scrollTo(0, log.scrollHeight);
}

/**
 * @param {HTMLButtonElement} button
 * @returns {Record<string, any>} Its `data-body`, with the fields of its form that are filled in.
 */
function bodyOf(button) {
  const body = JSON.parse(button.dataset.body ?? "{}");
  for (const input of button.form?.querySelectorAll("input") ?? []) {
    if (!input.name || !input.value) continue;
    if (input.type === "checkbox") {
      if (input.checked) (body[input.name] ??= []).push(Number(input.value));
    } else if (input.name.startsWith("params.")) {
      (body.params ??= {})[input.name.slice("params.".length)] = "json" in input.dataset ? asJson(input.value) : input.value;
    } else {
      body[input.name] = input.type === "number" ? input.valueAsNumber : input.value;
    }
  }
  return body;
}

/**
 * @param {string} typed
 * @returns {unknown}
 */
function asJson(typed) {
  try {
    JSON.parse(typed);
    // A large whole number would lose digits on its way through a JavaScript number.
    return /** @type {any} */ (JSON).rawJSON?.(typed.trim()) ?? JSON.parse(typed);
  } catch {
    return /^\s*[[{]/.test(typed) ? JSON.parse(typed) : typed;
  }
}

let isActing = false;

on("click", "button[data-post]", async (element, event) => {
  event.preventDefault();
  const button = /** @type {HTMLButtonElement} */ (element);
  const { post: path = "", needs, confirm: question, then } = button.dataset;
  const body = bodyOf(button);
  if (needs && !body[needs]) return say("Tick at least one first.");
  if (isActing || button.form?.reportValidity() === false || (question && !confirm(question))) return;
  isActing = true;
  const answer = await post(path, body).finally(() => (isActing = false));
  if (then) return location.assign(then.replace("{run}", answer.run));
  if (needs) button.form?.reset();
  say(answer.refused?.length ? new Error(answer.done) : answer.done);
  await refresh();
});

on("click", "a[data-swap]", async (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", new URL(link.getAttribute("href") ?? "", document.baseURI));
  const choosesTask = link.matches(".node, .timeline a");
  await refresh();
  if (choosesTask) document.querySelector(".panel > header")?.scrollIntoView({ block: "nearest" });
});

// The panel follows the run from task to task, until the reader turns to it.
for (const name of /** @type {const} */ (["pointermove", "focusin"])) {
  on(name, ".panel", (panel) => {
    const address = new URL(location.href);
    if (address.searchParams.has("task")) return;
    address.searchParams.set("task", panel.id.replace("chosen:", ""));
    history.replaceState(null, "", address);
  });
}

on("change", "[data-all]", (element) => {
  const all = /** @type {HTMLInputElement} */ (element);
  for (const box of all.form?.querySelectorAll("input") ?? []) box.checked = all.checked;
});

addEventListener("popstate", refresh);
addEventListener("pagehide", () => events?.close());
document.addEventListener("visibilitychange", listen);
followLog();
listen();
