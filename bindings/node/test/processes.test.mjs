// Kills, signals, exits, other copies of SQLite, and the README.

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import Database from "better-sqlite3";
import { Queue } from "workchain";

import { PACKAGE, project } from "./support.mjs";

test("a kill within a step loses nothing", async (t) => {
  const { start } = project(t);
  const source = `
    const ship = () => (console.log("ship"), argument === "first" ? new Promise(() => {}) : 2);
    const order = queue.job("order", async (ctx) =>
      (await ctx.step("charge", () => (console.log("charge"), 40))) + (await ctx.step("ship", ship)));
    const handle = await queue.enqueue(order.work().unique("order"));
    const worker = await queue.startWorker();
    console.log(await handle.result());
    await worker.stop();`;
  const first = start(source, "first");
  assert.deepEqual([await first.line(), await first.line()], ["charge", "ship"]);
  first.child.kill("SIGKILL");
  assert.deepEqual(await start(source, "second").ended, [0, "ship\n42\n", ""]);
});

test("an idle queue lets the process end, and a running worker does not", async (t) => {
  const { start, path } = project(t);
  assert.deepEqual(
    await start(`await queue.job("a", () => {}).enqueue(); await queue.runUntilIdle();`).ended,
    [0, "", ""],
  );
  const working = start(`
    process.on("beforeExit", () => console.log("nothing keeps it alive"));
    queue.job("stop", () => void worker.stop());
    const worker = await queue.startWorker();
    console.log("started");`);
  assert.equal(await working.line(), "started");
  const queue = await Queue.open(path);
  const handle = await queue.job("stop", () => {}).enqueue();
  assert.equal((await working.ended)[0], 0);
  assert.equal((await handle.info()).state, "succeeded");
  await queue.close();
});

for (const [signal, listener, end] of [
  ["SIGINT", "", "SIGINT"],
  [
    "SIGTERM",
    `(await import(${JSON.stringify(import.meta.resolve("signal-exit"))})).onExit(() => {});`,
    "SIGTERM",
  ],
  ["SIGINT", `process.once("SIGINT", () => setImmediate(() => process.exit(7)));`, 7],
]) {
  const name = `${signal} ends the process with ${end} whatever its handler does, and uses no attempt`;
  test(name, { skip: process.platform === "win32" }, async (t) => {
    const { start, path } = project(t);
    const running = start(`${listener}
      await queue.job("stuck", () => (console.log("started"), new Promise(() => {}))).enqueue();
      await queue.startWorker({ grace: 3_600_000 });`);
    await running.line();
    running.child.kill(signal);
    assert.deepEqual(await running.ended, [end, "started\n", ""]);
    const queue = await Queue.open(path);
    const [{ state, attempts }] = await queue.list();
    await queue.close();
    assert.deepEqual([state, attempts], ["enqueued", 0]);
  });
}

test("a job that crashes the process is left as crashed", async (t) => {
  const { start, path } = project(t);
  const crashing = start(`
    await queue.job("crash", () => new Promise(() => setImmediate(() => null.field))).enqueue();
    await queue.startWorker();`);
  assert.equal((await crashing.ended)[0], 1);
  const queue = await Queue.open(path);
  queue.job("crash", () => {});
  await queue.runUntilIdle();
  const { history } = await queue.get((await queue.list())[0].id);
  await queue.close();
  assert.equal(history[0].end, "crashed");
});

test(
  "Ctrl-C uses no attempt of a handler whose child it ends",
  { skip: process.platform === "win32" },
  async (t) => {
    const { start, path } = project(t);
    const running = start(`
    const { execFileSync } = await import("node:child_process");
    const convert = () => execFileSync("sh", ["-c", "kill -INT $PPID $$"]);
    await queue.job("convert", convert, { maxAttempts: 1 }).enqueue();
    await queue.startWorker();`);
    assert.equal((await running.ended)[0], "SIGINT");
    const queue = await Queue.open(path);
    const [{ state, attempts }] = await queue.list();
    await queue.close();
    assert.deepEqual([state, attempts], ["enqueued", 0]);
  },
);

test("200 exits with a live worker neither hang nor crash", async (t) => {
  const { start, folder } = project(t);
  const source = `
    let left = Number(argument) % 40;
    const busy = queue.job("busy", async (ctx) => {
      await ctx.step("step", () => left-- || process.exit(0));
      ctx.enqueue(busy.work());
    });
    await queue.enqueueAll(Array(8).fill(busy.work()));
    await queue.startWorker();`;
  const numbers = Array(200).keys();
  const runEach = async () => {
    for (const number of numbers) assert.deepEqual(await start(source, String(number)).ended, [0, "", ""]);
  };
  await Promise.all([runEach(), runEach(), runEach()]);
  assert.deepEqual(
    readdirSync(folder).filter((name) => name.endsWith("-wal")),
    [],
  );
});

test("a thread that is terminated with a live worker leaves the process alone", async (t) => {
  const thread = `require("workchain").Queue.open("jobs.db").then(async (queue) => {
    const busy = queue.job("busy", (ctx) => {
      require("node:worker_threads").parentPort.postMessage(0);
      ctx.enqueue(busy.work());
    });
    await busy.enqueue();
    await queue.startWorker();
  })`;
  const main = project(t).start(`
    const { Worker } = await import("node:worker_threads");
    for (let round = 0; round < 5; round++) {
      const thread = new Worker(${JSON.stringify(thread)}, { eval: true, execArgv: [] });
      await new Promise((resolve) => thread.once("message", resolve));
      await thread.terminate();
    }
    await queue.check();
    console.log("whole");`);
  assert.deepEqual(await main.ended, [0, "whole\n", ""]);
});

test("better-sqlite3 and the queue wait for each other, and both write under load beside a second process", async (t) => {
  const { start, path } = project(t);
  const impatient = await Queue.open(path, { busyTimeout: 200 });
  const own = new Database(path);
  own.exec("create table notes (text); begin immediate");
  await assert.rejects(impatient.job("job", () => {}).enqueue(), { kind: "Unavailable" });
  own.close();
  await impatient.close();

  const [count, text] = [500, "x".repeat(3000)];
  const queue = await Queue.open(path, { durability: "process-crash", busyTimeout: 60_000 });
  const job = queue.job("job", (ctx, text) => text);
  const other = start(`const job = queue.job("job", () => {});
    for (let done = 0; done < ${count}; done++) await job.enqueue("${text}");`);
  const worker = await queue.startWorker();
  for (let done = 0; done < count; done++) {
    const enqueued = job.enqueue(text);
    const notes = new Database(path, { timeout: 60_000 });
    notes.prepare("insert into notes values (?)").run(text);
    notes.close();
    await enqueued;
  }
  assert.deepEqual(await other.ended, [0, "", ""]);
  await worker.stop();
  await queue.runUntilIdle();
  await queue.check();
  assert.equal(await queue.count({ state: "succeeded" }), 2 * count);
  await queue.close();
  const after = new Database(path);
  const found = [
    after.pragma("integrity_check", { simple: true }),
    after.prepare("select count(*) from notes").pluck().get(),
  ];
  after.close();
  assert.deepEqual(found, ["ok", count]);
});

test("the README works as printed", async (t) => {
  const { folder, run } = project(t);
  const blocks = [
    ...readFileSync(join(PACKAGE, "README.md"), "utf8").matchAll(/```js\r?\n\/\/ (\S+)\r?\n(.*?)```/gs),
  ];
  assert.ok(blocks.length > 3);
  for (const [, name, source] of blocks) {
    writeFileSync(join(folder, name), source);
    const [code, out, errors] = await run(process.execPath, name).ended;
    assert.deepEqual([code, errors], [0, ""], `${name}: ${out}`);
    const expected = [...source.matchAll(/console\.log\(.*; \/\/ (.*)/g)].map((it) => `${it[1]}\n`);
    if (!name.includes(".test.")) assert.equal(out, expected.join(""), name);
  }
});
