// The example in a real window. With a path in SCREENSHOT, it also saves the manual's picture there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { buildSync } from "esbuild";

import { openWindow } from "./driver.js";

const PART = 256 << 10;
const row = (name, status) => `//li[strong="${name}" and output="${status}"]`;

/** It keeps the parts of each file, and gives no answer to those that `holds` says to hold back. */
async function startServer(t) {
  const server = { parts: new Map(), holds: () => false };
  const http = createServer(async (request, response) => {
    const name = decodeURIComponent(request.url.slice(1));
    const start = Number(request.headers["content-range"].match(/\d+/)[0]);
    const part = await buffer(request).catch(() => null);
    if (!part || server.holds(name, start / PART)) return;
    server.parts.set(name, [...(server.parts.get(name) ?? []), part]);
    response.end();
  }).listen(0, "127.0.0.1");
  await once(http, "listening");
  t.after(() => http.close().closeAllConnections());
  return Object.assign(server, { url: `http://127.0.0.1:${http.address().port}` });
}

async function setUp(t) {
  const folder = mkdtempSync(join(tmpdir(), "uploader-"));
  const server = await startServer(t);
  const windows = [];
  t.after(async () => {
    for (const window of windows) await window.end();
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  });
  const open = async () => {
    const window = await openWindow({ UPLOAD_URL: server.url, XDG_DATA_HOME: folder });
    windows.push(window);
    await window.find("//form");
    return window;
  };
  return { folder, server, open };
}

/** Has `how` end the application, and waits until its process has gone. */
async function quit(window, how) {
  const id = execFileSync("pgrep", ["--parent", String(window.driverId), "uploader"]).toString().trim();
  await how(Number(id));
  execFileSync("sh", ["-c", 'while ps -o stat= -p "$0" | grep -qv Z; do :; done', id]);
  await window.end();
}

/** Runs the body of an async function in the page, with the package's exports in `api`. */
function withApi(window, body) {
  const entryPoints = [fileURLToPath(import.meta.resolve("tauri-plugin-workchain-api"))];
  const [api] = buildSync({ entryPoints, bundle: true, globalName: "api", write: false }).outputFiles;
  return window.run(`${api.text}; return (async () => { ${body} })()`);
}

test("uploads that are quit half-way go on at the next start, and no part is sent twice", async (t) => {
  const { folder, server, open } = await setUp(t);
  const files = { "notes.pdf": 2, "holiday.mov": 10, "interview.wav": 10, "backup.zip": 4 };
  const contents = Object.fromEntries(Object.entries(files).map(([name, parts]) => [name, randomBytes(parts * PART)]));
  server.holds = (name, part) => part >= (name === "holiday.mov" ? 7 : 3);

  let window = await open();
  for (const [name, content] of Object.entries(contents)) {
    writeFileSync(join(folder, name), content);
    await window.type("//input", join(folder, name));
    await window.click("//form/button");
    await window.find(`//li[strong="${name}"]`);
  }
  await window.find(row("notes.pdf", "succeeded"));
  await window.click(`${row("backup.zip", "enqueued")}/button`);
  await window.find(row("backup.zip", "cancelled"));

  // Ten crashes in a row would fail an upload.
  const closeWindow = () => window.run("window.__TAURI_INTERNALS__.invoke('plugin:window|close')").catch(() => {});
  for (let quits = 0; quits < 12; quits++) {
    await window.find(row("holiday.mov", "70%"));
    await window.find(row("interview.wav", "30%"));
    if (process.env.SCREENSHOT && quits === 0) writeFileSync(process.env.SCREENSHOT, await window.screenshot());
    await quit(window, quits % 2 ? (id) => process.kill(id, "SIGTERM") : closeWindow);
    const sql = "SELECT DISTINCT outcome FROM workchain_view_attempts";
    const outcomes = execFileSync("sqlite3", [join(folder, "org.example.uploader/jobs.db"), sql]);
    assert.equal(outcomes.toString(), "interrupted\n");
    if (quits === 11) server.holds = () => false;
    window = await open();
  }

  await window.click(`${row("backup.zip", "cancelled")}/button`);
  for (const [name, content] of Object.entries(contents)) {
    await window.find(row(name, "succeeded"));
    assert.ok(Buffer.concat(server.parts.get(name)).equals(content), name);
  }
  const attempts = await withApi(window, "return (await new api.Jobs('upload').list()).map((job) => job.attempts)");
  assert.deepEqual(attempts, [1, 1, 1, 1]);
});

test("the JavaScript API gives results, typed errors and watches that end", async (t) => {
  const { folder, server, open } = await setUp(t);
  const path = join(folder, "a b.txt");
  writeFileSync(path, "text");
  const window = await open();
  const answers = await withApi(
    window,
    `const uploads = new api.Jobs("upload");
    const kindOf = (promise) => promise.then(() => "no error", (error) => error instanceof api.WorkchainError && error.kind);
    const id = await uploads.enqueue({ path: ${JSON.stringify(path)} });
    const later = await uploads.enqueue({ path: "later" }, { delay: 3600000, tags: ["later"] });
    const stop = new AbortController();
    const seen = [];
    for await (const job of uploads.watch({ tag: "later", signal: stop.signal })) {
      seen.push(job.state);
      if (job.state === "enqueued") seen.push(await uploads.signal(later, "go", 1), await uploads.cancel(later));
      else stop.abort();
    }
    return [
      await uploads.result(id),
      seen,
      (await uploads.list({ state: "cancelled" })).map((job) => job.id === later && job.finishedAt instanceof Date),
      await kindOf(uploads.result(later)),
      await kindOf(uploads.result(9999)),
      await kindOf(uploads.enqueue({ path: 1 })),
      await kindOf(new api.Jobs("other").list()),
    ];`,
  );
  assert.deepEqual(answers, [
    `${server.url}/a%20b.txt`,
    ["enqueued", true, true, "cancelled"],
    [true],
    "NotSucceeded",
    "NotFound",
    "InvalidInput",
    "PermissionDenied",
  ]);
});
