// The editor. It holds only the workflow's text: the server makes each change, and draws the result.

import { byId, morph, on, post, revealChosen, say, scaleGraph } from "./page.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */

/** @type {{ text: string, base: { name: string, version: number } | null }} */
const start = JSON.parse(byId("main").dataset.start ?? "");
let text = start.text;
let saved = text;
/** @type {string | null} */
let task = null;
/** @type {string[]} */
const past = [];
/** @type {string[]} */
const future = [];
/** @type {Set<Control>} Those that were typed into, and that the text does not have yet. */
const unsent = new Set();
/** @type {Map<string, string>} */
const renamed = new Map();
/** @type {Promise<unknown>} */
let latest = Promise.resolve();

/**
 * Each step starts from the text that the one before it has left.
 * @param {() => Promise<unknown>} step
 * @returns {Promise<unknown>}
 */
function inTurn(step) {
  const own = latest.then(step);
  /** @type {Promise<boolean>} */
  const settled = own.catch(() => undefined).then(() => byId("text").toggleAttribute("readonly", latest !== settled));
  // What was typed into the text now would undo the step.
  byId("text").setAttribute("readonly", "");
  latest = settled;
  return own;
}

/**
 * @param {Control} control
 * @returns {string} What the server last drew in it.
 */
function drawnIn(control) {
  return control instanceof HTMLSelectElement ? (control.querySelector("[selected]")?.getAttribute("value") ?? "") : control.defaultValue;
}

/** @returns {boolean} Whether no field holds something that was refused. If one does, it is shown. */
const isSettled = () => [...unsent].every((control) => control.reportValidity());

/**
 * What was clicked before a rename had come back still has the old name.
 * @param {string | null | undefined} name
 * @returns {string | null}
 */
function current(name) {
  const isThere = [...document.querySelectorAll("[data-task]")].some((node) => node.getAttribute("data-task") === name);
  return (isThere ? name : (renamed.get(name ?? "") ?? name)) ?? null;
}

/**
 * @param {{ text?: string, task?: string | null, edit?: object }} change
 * @param {string[]} [history] Where the text before it goes.
 */
async function redraw(change, history) {
  const answer = await post("editor", { text, task, base: start.base, ...change });
  if (answer.text !== text) {
    (history ?? past).push(text);
    if (!history) future.length = 0;
  }
  const isAnother = task !== answer.task;
  ({ text, task } = answer);
  morph(byId("workspace"), new DOMParser().parseFromString(answer.html, "text/html").body);
  for (const control of unsent) if (!control.isConnected) unsent.delete(control);
  for (const control of /** @type {NodeListOf<Control>} */ (byId("workspace").querySelectorAll("input, textarea, select"))) {
    if (!unsent.has(control) && control.value !== drawnIn(control)) control.value = drawnIn(control);
  }
  byId("undo").toggleAttribute("disabled", past.length === 0);
  byId("redo").toggleAttribute("disabled", future.length === 0);
  scaleGraph();
  if (isAnother) revealChosen();
}

/**
 * @param {() => object} edit
 * @returns {Promise<unknown>}
 */
const change = (edit) => inTurn(() => redraw({ edit: edit() }));

/**
 * @param {string | null | undefined} name
 * @returns {Promise<unknown>}
 */
const choose = (name) => inTurn(async () => isSettled() && redraw({ task: current(name) }));

on("input", "#workspace :is(input, textarea, select)", (control) => unsent.add(/** @type {Control} */ (control)));

// No change follows what was typed and taken back.
on("focusout", "#workspace :is(input, textarea, select)", (element) => {
  const control = /** @type {Control} */ (element);
  if (control.value === drawnIn(control) && unsent.delete(control)) control.setCustomValidity("");
});

on("change", "#workspace :is(input, textarea, select)", (element) => {
  const control = /** @type {Control} */ (element);
  const [{ name: key, value }, chosen] = [control, control.form?.dataset.owner];
  return inTurn(async () => {
    const owner = current(chosen);
    if (control.value === value) unsent.delete(control);
    control.setCustomValidity("");
    try {
      if (control.id === "text") return await redraw({ text: text.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value });
      if (!("rename" in control.dataset)) return await redraw({ edit: { set: { task: owner, key, value } } });
      await redraw({ edit: { rename: { task: owner, to: value } } });
      renamed.set(owner ?? "", value.trim());
    } catch (error) {
      // It stays in its field, and keeps the workflow from being saved without it.
      unsent.add(control);
      control.setCustomValidity(error instanceof Error ? error.message.replace(/^edit: /, "") : "");
      control.reportValidity();
    }
  });
});

on("submit", "#form", (_, event) => event.preventDefault());
on("click", "[data-choose]", (button) => choose(button.dataset.choose || null));
on("click", "#remove", () => change(() => ({ remove: { task } })));
on("click", ".handle", ({ dataset: { from, to } }) => change(() => ({ disconnect: { from: current(from), to: current(to) } })));

on("click", "[data-line]", (button) => {
  const area = /** @type {HTMLTextAreaElement} */ (byId("text"));
  const lines = area.value.split("\n").slice(0, Number(button.dataset.line));
  const end = lines.join("\n").length;
  area.setSelectionRange(end - (lines.at(-1)?.length ?? 0), end);
  area.focus();
});

on("keydown", "[data-task]", async ({ dataset: { task: name } }, event) => {
  if (event.key === "Delete" && !event.repeat) return change(() => ({ remove: { task: current(name) } }));
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  await choose(name);
  byId("form").querySelector("input")?.focus();
});

let isClickOfDrag = false;

/**
 * Follows the pointer until it is let go. It is a drag only once it has moved.
 * @param {PointerEvent} down
 * @param {Element} ghost What is shown meanwhile.
 * @param {(event: PointerEvent) => void} move
 * @param {(target: Element | null) => Promise<unknown> | undefined} drop
 */
function drag(down, ghost, move, drop) {
  if (down.button !== 0) return;
  const stop = new AbortController();
  const options = { signal: stop.signal };
  isClickOfDrag = false;
  stop.signal.addEventListener("abort", () => ghost.remove());
  addEventListener("pointercancel", () => stop.abort(), options);
  addEventListener("pointermove", (event) => {
    isClickOfDrag ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4;
    if (isClickOfDrag) move(event);
  }, options);
  addEventListener("pointerup", (event) => {
    stop.abort();
    if (isClickOfDrag) drop(document.elementFromPoint(event.clientX, event.clientY))?.catch(say);
    setTimeout(() => (isClickOfDrag = false));
  }, options);
}

/**
 * @param {Element | null} element
 * @returns {string | null | undefined}
 */
const taskAt = (element) => element?.closest("[data-task]")?.getAttribute("data-task");

/**
 * @param {string | undefined} type
 * @param {string | null} [after]
 */
async function add(type, after) {
  const edit = () => ({ add: { type, after: current(after) } });
  if ((await inTurn(async () => isSettled() && redraw({ edit: edit() }))) === false) return;
  /** @type {HTMLElement | null} */ (byId("form").querySelector("[name]"))?.focus({ preventScroll: true });
}

on("click", "[data-type]", (button) => isClickOfDrag || add(button.dataset.type));
on("pointerdown", "[data-type]", ({ dataset: { type } }, down) => {
  const ghost = Object.assign(document.createElement("div"), { className: "ghost", textContent: type });
  /** @param {PointerEvent} event */
  const move = (event) => {
    ghost.style.translate = `${event.clientX}px ${event.clientY}px`;
    document.body.append(ghost);
  };
  drag(down, ghost, move, (target) => (target?.closest("#canvas") ? add(type, taskAt(target)) : undefined));
});

on("click", "[data-task]", (node) => isClickOfDrag || choose(node.dataset.task));
on("pointerdown", "[data-task]", (node, down) => {
  const [graph, from] = [node.closest("svg"), node.dataset.task];
  const ghost = document.createElementNS("http://www.w3.org/2000/svg", "path");
  /** @param {PointerEvent} event */
  const at = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(graph?.getScreenCTM()?.inverse());
    return `${x} ${y}`;
  };
  const origin = at(down);
  ghost.classList.add("thread");
  /** @param {PointerEvent} event */
  const move = (event) => {
    ghost.setAttribute("d", `M${origin}L${at(event)}`);
    graph?.append(ghost);
  };
  drag(down, ghost, move, (target) => {
    const to = taskAt(target);
    return to && to !== from ? change(() => ({ connect: { from: current(from), to: current(to) } })) : undefined;
  });
});

/**
 * @param {string[]} from
 * @param {string[]} to
 * @returns {Promise<unknown>}
 */
const travel = (from, to) =>
  inTurn(async () => {
    for (const control of unsent) control.setCustomValidity("");
    unsent.clear();
    await redraw({ text: from.at(-1) ?? text }, to);
    from.pop();
    byId(from === past ? "undo" : "redo").toggleAttribute("disabled", from.length === 0);
  });

on("click", "#undo", () => travel(past, future));
on("click", "#redo", () => travel(future, past));
on("click", "#open", () => byId("file").click());

on("change", "#file", async (element) => {
  const input = /** @type {HTMLInputElement} */ (element);
  const [file] = input.files ?? [];
  const bytes = await file.arrayBuffer();
  input.value = "";
  const opened = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  await inTurn(async () => {
    await redraw({ text: opened, task: null });
    // Its name would have come from its file.
    const name = byId("form").querySelector("input[name=name]");
    const value = file.name.replace(/\.[^.]*$/, "");
    if (name?.getAttribute("value") === "" && !start.base) await redraw({ edit: { set: { key: "name", value } } });
  });
});

on("click", "#download", () =>
  inTurn(async () => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
    Object.assign(document.createElement("a"), { href, download: `${start.base?.name ?? "workflow"}.yaml` }).click();
  }),
);

on("click", "#save", () =>
  inTurn(async () => {
    if (!isSettled()) return;
    const { name } = await post("api/definitions", { text, base: start.base });
    saved = text;
    unsent.clear();
    location.assign(`definitions/${encodeURIComponent(name)}`);
  }),
);

addEventListener("beforeunload", (event) => {
  if (text !== saved || unsent.size > 0) event.preventDefault();
});
