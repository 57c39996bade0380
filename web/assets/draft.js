// The workflow in the editor: its text, and the steps that the server has yet to apply to it.
//
// What is typed into the text counts at once. Any other change is a step, which the server applies
// to the text before it draws the result. Steps go in order, and wait while the server is away.

import { merge, replaceIn } from "./lines.js";
import { byId, localise, morph, revealChosen, say, scaleGraph } from "./page.js";
import { Refused, Unanswered, post } from "./server.js";

/**
 * @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control
 * @typedef {{ task: string | null, key: string | null, value: string }} Entry What was typed into a field. The task's name has no key.
 * @typedef {object} Step With none of these, it only has the text drawn.
 * @property {Entry} [entry]
 * @property {Record<string, Record<string, string | null | undefined>>} [edit]
 * @property {string | null} [task] The task to show.
 * @property {(isDone: boolean) => void} [end]
 */

export const BOM = "\ufeff";
const RETRY_MS = 1000;
const PREVIEW_MS = 300;

/** @type {{ text: string, base: { name: string, version: number } | null, name: string | null, file: string }} */
const start = JSON.parse(byId("main").dataset.start ?? "");

export const draft = {
  text: start.text.replace(/^\ufeff/, ""),
  hasBom: start.text.startsWith(BOM),
  base: start.base,
  /** @type {string | null} The name of the file that was opened. */
  file: null,
  /** @type {string | null} */
  task: null,
  /** What it would be deployed as. */
  name: start.name,
  downloadName: start.file,
  /** The text as it is in the queue, or as a new workflow begins. */
  saved: start.text.replace(/^\ufeff/, ""),
};

const snapshot = () => ({ text: draft.text, hasBom: draft.hasBom, file: draft.file });
/** @type {ReturnType<typeof snapshot>[]} */
const past = [];
/** @type {ReturnType<typeof snapshot>[]} */
const future = [];
/** @type {Step[]} The first is under way. */
const steps = [];
/** @type {Map<Control, Entry>} The fields that hold something which the text does not have. */
const typed = new Map();
/** @type {Map<string, string>} */
const renamed = new Map();
/** @type {((error?: Error) => void)[]} Each is told when the steps are done, or when the server does not answer. */
const waiting = [];
/** Whether typing into the text goes on, which is undone as one; and whether the graph and the form show it. */
let [isTyping, isDrawn] = [false, true];
/** The counts tell an answer that what it is about has been overtaken. */
let [previews, replacements] = [0, 0];
let previewTimer = 0;
let retryNow = () => {};

const area = /** @type {HTMLTextAreaElement} */ (byId("text"));
export const fields = () => [.../** @type {NodeListOf<Control>} */ (byId("form").querySelectorAll("input, textarea, select"))];

/**
 * @param {Control} control
 * @returns {string} What the server last drew in it.
 */
function drawnIn(control) {
  return control instanceof HTMLSelectElement ? (control.querySelector("[selected]")?.getAttribute("value") ?? "") : control.defaultValue;
}

/**
 * What was clicked before a rename had come back still has the old name.
 * @param {string | null | undefined} name
 * @returns {string | null}
 */
function current(name) {
  const isThere = [...document.querySelectorAll("[data-task]")].some((node) => node.getAttribute("data-task") === name);
  return (isThere ? name : (renamed.get(name ?? "") ?? name)) ?? null;
}

/** @returns {boolean} Whether no field holds something that was refused. If one does, it is shown. */
export const isSettled = () => [...typed.keys()].every((control) => control.reportValidity());

/** @returns {Entry[]} What was typed into fields, and is not in the text. */
export function unapplied() {
  const all = [...steps.flatMap(({ entry }) => entry ?? []), ...typed.values()];
  return [...new Map(all.map((entry) => [JSON.stringify([entry.task, entry.key]), entry])).values()];
}

export const isUnsaved = () => draft.text !== draft.saved || typed.size > 0 || steps.some(({ entry, edit }) => entry ?? edit);

function showText() {
  replaceIn(area, draft.text);
  byId("undo").toggleAttribute("disabled", past.length === 0);
  byId("redo").toggleAttribute("disabled", future.length === 0);
}

function keepForUndo() {
  past.push(snapshot());
  future.length = 0;
  isTyping = false;
}

/**
 * @param {Step} step
 * @returns {Promise<boolean>} Whether it was done.
 */
export function take(step) {
  return new Promise((end) => {
    if (steps.push({ ...step, end }) === 1) work();
  });
}

function commitAll() {
  [...typed.keys()].forEach(commit);
  endTyping();
}

/** @returns {Promise<void>} It ends once the text has all that was typed or clicked, and fails if the server does not answer. */
export function caughtUp() {
  commitAll();
  retryNow();
  return new Promise((resolve, reject) => (steps.length === 0 ? resolve() : waiting.push((error) => (error ? reject(error) : resolve()))));
}

async function work() {
  byId("workspace").setAttribute("aria-busy", "true");
  while (steps.length > 0) {
    const [step] = steps;
    try {
      const outcome = await apply(step);
      if (outcome === "again") continue;
      step.end?.(outcome === "done");
    } catch (error) {
      if (error instanceof Unanswered) {
        for (const tell of waiting.splice(0)) tell(error);
        await new Promise((resolve) => setTimeout((retryNow = () => resolve(null)), RETRY_MS));
        continue;
      }
      if (error instanceof Refused) refuse(step, error.reason);
      else refuse(step, error instanceof Error ? error.message : "");
    }
    // More may have been typed while somebody waited.
    if (waiting.length > 0) commitAll();
    steps.shift();
  }
  byId("workspace").removeAttribute("aria-busy");
  for (const tell of waiting.splice(0)) tell();
}

/**
 * What a field's step was refused for stays in that field, and keeps the workflow from being saved without it.
 * @param {Step} step
 * @param {string} why
 */
function refuse({ entry, end }, why) {
  const [control] = [...typed].find(([, its]) => its === entry) ?? [];
  control?.setCustomValidity(why);
  // Showing the reason at the field would take the focus from where the reader is typing.
  const isElsewhere = document.activeElement !== control && document.activeElement?.matches("input, textarea");
  if (control && !isElsewhere) control.reportValidity();
  else say(new Error(entry ? `${entry.key ?? "The name"} was not set to “${entry.value}”: ${why}` : why));
  end?.(false);
}

/**
 * @param {Step} step
 * @returns {object} The request that applies it to the text as it is now.
 */
function requestFor({ entry, edit, task }) {
  const { text, base, file } = draft;
  const request = { text, base, file, task: task === undefined ? draft.task : current(task) };
  if (entry) {
    const [owner, { key, value }] = [current(entry.task), entry];
    return { ...request, edit: key === null ? { rename: { task: owner, to: value } } : { set: { task: owner, key, value } } };
  }
  const [[action, parts] = []] = Object.entries(edit ?? {});
  if (!action || !parts) return request;
  const named = Object.entries(parts).map(([key, value]) => [key, key === "type" ? value : current(value)]);
  return { ...request, edit: { [action]: Object.fromEntries(named) } };
}

/**
 * @param {Step} step
 * @returns {Promise<"done" | "again" | "held">}
 */
async function apply(step) {
  const leavesForm = step.task !== undefined || step.edit?.add;
  if (leavesForm && !isSettled()) return "held";
  const [sent, owner, before] = [draft.text, current(step.entry?.task), replacements];
  const answer = await post("editor", requestFor(step));
  const merged = before === replacements ? merge(sent, answer.text, draft.text) : undefined;
  if (merged === undefined) return "again";
  if (merged !== draft.text) keepForUndo();
  draft.text = merged;
  if (step.entry?.key === null) renamed.set(owner ?? "", step.entry.value.trim());
  for (const [control, entry] of typed) if (entry === step.entry) typed.delete(control);
  draw(answer);
  return "done";
}

/**
 * @param {string} html
 * @returns {Document}
 */
function parsed(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localise(page);
  return page;
}

/** @param {Record<string, any>} answer */
function draw(answer) {
  const [page, isAnother] = [parsed(answer.html), draft.task !== answer.task];
  Object.assign(draft, { task: answer.task, name: answer.name, downloadName: answer.file });
  page.getElementById("text")?.replaceChildren(area.defaultValue);
  previews++;
  morph(byId("workspace"), page.body);
  for (const control of typed.keys()) {
    if (control.isConnected) continue;
    commit(control);
    typed.delete(control);
  }
  for (const control of fields()) {
    if (!typed.has(control) && control.value !== drawnIn(control)) control.value = drawnIn(control);
  }
  showText();
  scaleGraph();
  if (isAnother) revealChosen();
}

/**
 * Shows the problems and the next slots of what is being typed, and changes nothing.
 * @param {Step} step
 */
function previewSoon(step) {
  const own = ++previews;
  clearTimeout(previewTimer);
  previewTimer = setTimeout(async () => {
    if (own !== previews) return;
    const answer = await post("editor", requestFor(step)).catch(() => undefined);
    if (!answer || own !== previews) return;
    const page = parsed(answer.html);
    for (const id of ["problems", "slots"]) morph(byId(id), page.getElementById(id) ?? page.head);
  }, PREVIEW_MS);
}

export function noteText() {
  if (!isTyping) keepForUndo();
  isTyping = true;
  draft.text = draft.text.includes("\r\n") ? area.value.replaceAll("\n", "\r\n") : area.value;
  showText();
  isDrawn = false;
  previewSoon({});
}

/** Has the graph and the form follow what was typed into the text. */
export function endTyping() {
  isTyping = false;
  if (!isDrawn) take({});
  isDrawn = true;
}

/** @param {Control} control A field that has been typed into. */
export function note(control) {
  const entry = { task: control.form?.dataset.owner ?? null, key: "rename" in control.dataset ? null : control.name, value: control.value };
  typed.set(control, entry);
  control.setCustomValidity("");
  if (entry.key !== null) previewSoon({ entry });
}

/** @param {Control} control A field whose value is to go into the text. */
export function commit(control) {
  const entry = typed.get(control);
  if (!entry || steps.some((step) => step.entry === entry)) return;
  // One that was refused is tried again once it is typed into, or once its field has gone.
  if (control.validity.valid || !control.isConnected) take({ entry });
}

/**
 * Puts another text in place of the text, and of all that waits to go into it.
 * @param {Partial<typeof draft>} other
 */
function replaceBy(other) {
  for (const control of typed.keys()) control.setCustomValidity("");
  typed.clear();
  for (const step of steps) Object.assign(step, { entry: undefined, edit: undefined });
  replacements++;
  Object.assign(draft, other);
  isTyping = false;
  showText();
  return take({});
}

/** @param {Partial<typeof draft>} other */
export function open(other) {
  keepForUndo();
  return replaceBy({ task: null, ...other });
}

/** @param {"undo" | "redo"} way */
export async function travel(way) {
  const [from, to] = way === "undo" ? [past, future] : [future, past];
  await caughtUp();
  const other = from.pop();
  if (other) to.push(snapshot());
  await replaceBy(other ?? {});
}

// Unsaved work is kept with the tab, for when the reader comes back to this page or reloads it.
const storageKey = `workchain-draft${location.search}`;

addEventListener("pagehide", () => {
  sessionStorage.removeItem(storageKey);
  if (!isUnsaved()) return;
  const rest = [...steps.filter(({ edit }) => edit), ...unapplied().map((entry) => ({ entry }))];
  sessionStorage.setItem(storageKey, JSON.stringify({ ...draft, steps: rest }));
});

addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault());

const [arrival] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
const kept = arrival?.type === "navigate" ? null : sessionStorage.getItem(storageKey);
if (kept) {
  const { steps: rest, ...other } = JSON.parse(kept);
  open(other);
  rest.forEach(take);
  say("Your unsaved changes are here again.");
} else {
  // On a slow link, the page can be typed into before this script has loaded.
  if (area.value !== area.defaultValue) noteText();
  if (document.activeElement !== area) endTyping();
  for (const control of fields().filter((it) => it.value !== drawnIn(it))) {
    note(control);
    if (document.activeElement !== control) commit(control);
  }
}
