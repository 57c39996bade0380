// Calling the server, and saying so for as long as it does not answer.

import { byId } from "./page.js";
import { findPage, noteRoot } from "./roots.js";

const PATIENCE_MS = 4000;
const AWAY = "the server cannot be reached";
const SLOW = "the server is not answering";
const RESTARTED = "the server has been restarted";
/** 502 and 504 come from a proxy. */
const TROUBLES = new Map([[401, RESTARTED], [502, AWAY], [503, "the database is busy or cannot be reached"], [504, SLOW]]);

/** The server has not answered, and may later. */
export class Unanswered extends Error {}

/** The server will not do it, or not without the fields in `confirm`. */
export class Refused extends Error {
  /** @param {{ error: string, reason?: string, confirm?: object }} refusal */
  constructor({ error, reason, confirm }) {
    super(error);
    this.reason = reason ?? error;
    this.confirm = confirm;
  }
}

/** @param {string} trouble What keeps the page from its server, or nothing. */
function show(trouble) {
  const rest = trouble === RESTARTED ? ". Open the link that it printed in another tab, and this page goes on." : ", so this page may be out of date.";
  const notice = trouble && `Not connected: ${trouble}${rest}`;
  if (byId("connection").textContent !== notice) byId("connection").textContent = notice;
}

/**
 * @param {() => string | URL} address It is asked again if the page moves to another root.
 * @param {RequestInit} options
 * @returns {Promise<{ ok: boolean, text: string }>}
 */
export async function call(address, options) {
  const timer = setTimeout(show, PATIENCE_MS, SLOW);
  let trouble = AWAY;
  try {
    let response = await fetch(address(), options);
    if (response.status === 401 && (await moveToNewRoot())) response = await fetch(address(), options);
    const answer = { ok: response.ok, text: await response.text() };
    trouble = TROUBLES.get(response.status) ?? "";
    if (!trouble) return answer;
  } catch {
    // The browser does not tell why.
  } finally {
    clearTimeout(timer);
    show(trouble);
  }
  throw new Unanswered(`${trouble.replace("the", "The")}.`);
}

/** The page stays as it is, with all that was typed or ticked in it. */
async function moveToNewRoot() {
  const found = await findPage();
  if (!found) return false;
  history.replaceState(history.state, "", found.address);
  document.querySelector("base")?.setAttribute("href", found.root);
  return true;
}

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<Record<string, any>>}
 */
export async function post(path, body) {
  const headers = { "content-type": "application/json" };
  const { ok, text } = await call(() => path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!ok) throw new Refused(text.startsWith("{") ? JSON.parse(text) : { error: text });
  return JSON.parse(text);
}

/**
 * As `post`, but it asks the reader if the server wants a confirmation.
 * @param {string} path
 * @param {object} body
 * @returns {Promise<Record<string, any> | undefined>} Nothing if the reader has declined.
 */
export async function postConfirmed(path, body) {
  try {
    return await post(path, body);
  } catch (error) {
    if (!(error instanceof Refused) || !error.confirm) throw error;
    const effect = error.reason.charAt(0).toUpperCase() + error.reason.slice(1);
    return confirm(`${effect}. Go on?`) ? postConfirmed(path, { ...body, ...error.confirm }) : undefined;
  }
}

noteRoot(document.body.dataset.queue ?? "");
