// A `workchain serve --work` on a queue of its own, and Chromium in front of it.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

const PROGRAM = process.env.WORKCHAIN ?? resolve(import.meta.dirname, "../../target/debug/workchain");

/** When the test ends, it also fails if a page has thrown, broken its policy or asked another host for anything. */
export async function open(test, options = {}) {
  const folder = mkdtempSync(join(tmpdir(), "workchain-"));
  const env = { ...process.env, WORKCHAIN_DB: join(folder, "jobs.db") };
  const server = spawn(PROGRAM, ["serve", "--port", "0", "--work", "-j", "8", "--json"], { cwd: folder, env, stdio: ["ignore", "pipe", "inherit"] });
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
  const faults = [];
  test.after(async () => {
    await browser.close();
    if (server.kill()) await once(server, "exit");
    rmSync(folder, { recursive: true });
    assert.deepEqual(faults, []);
  });

  const links = JSON.parse((await once(createInterface(server.stdout), "line"))[0]);
  const { origin, pathname } = new URL(links.link);
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, baseURL: `${origin}${pathname}/`, ...options });
  page.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 60000));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().includes(origin) || faults.push(request.url()));
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(links.link);
  return {
    page,
    links,
    folder,
    server,
    write: (name, text) => writeFileSync(join(folder, name), text),
    workchain: (...words) => execFileSync(PROGRAM, words, { cwd: folder, env, encoding: "utf8", stdio: "pipe" }).trim(),
  };
}

/** Does something in the editor, and waits until its result is drawn. */
export async function edit(page, action) {
  const answered = page.waitForResponse("**/editor");
  await action();
  await (await answered).finished();
  await page.locator("#text:not([readonly])").waitFor();
}
