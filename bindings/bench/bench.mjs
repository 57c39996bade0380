// The npm package beside other embedded queues, in jobs or steps per second.
//
// Copy this into a folder with the package's tarball, plainjob and liteque installed. Each cell is the median of runs in
// turns, each in a process of its own and on a new file in that folder.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";

const [ROUNDS, AT_ONCE] = [3, 32];
const COUNTS = {
  "enqueue, one caller": 5000,
  [`enqueue, ${AT_ONCE} callers`]: 16000,
  drain: 10000,
  steps: 5000,
};

async function workchain(path, isSynced, handle) {
  const { Queue } = await import("workchain");
  const queue = await Queue.open(path, { durability: isSynced ? "power-loss" : "process-crash" });
  const job = queue.job("job", handle);
  const steps = queue.job("steps", async (ctx, count) => {
    for (let number = 0; number < count; number++) await ctx.step(`step ${number}`, () => 0);
  });
  return {
    enqueue: (number) => job.enqueue({ number }),
    startWorker: () => queue.startWorker({ concurrency: AT_ONCE }),
    runSteps: (count) => steps.enqueue(count).then(() => queue.runUntilIdle()),
    synchronous: "not readable",
  };
}

function synchronousOf(database, isSynced) {
  if (isSynced) database.pragma("synchronous = FULL");
  return database.pragma("synchronous", { simple: true });
}

async function plainjob(path, isSynced, handle) {
  const { better, defineQueue, defineWorker } = await import("plainjob");
  const database = new (await import("better-sqlite3")).default(path);
  const logger = { debug() {}, info() {}, warn() {}, error: console.error };
  const queue = defineQueue({ connection: better(database), logger });
  return {
    enqueue: (number) => queue.add("job", { number }),
    startWorker: () => void defineWorker("job", handle, { queue, logger }).start(),
    synchronous: synchronousOf(database, isSynced),
  };
}

// The worker of liteque 0.8.0 throws with the better-sqlite3 that it installs, so only its enqueue is timed.
async function liteque(path, isSynced) {
  const { buildDBClient, SqliteQueue } = await import("liteque");
  const client = buildDBClient(path, { runMigrations: true, walEnabled: true });
  const queue = new SqliteQueue("jobs", client, { defaultJobArgs: { numRetries: 0 }, keepFailedJobs: false });
  return {
    enqueue: (number) => queue.enqueue({ number }),
    synchronous: synchronousOf(client.session.client, isSynced),
  };
}

const CONTENDERS = Object.fromEntries(
  [true, false].flatMap((isSynced) =>
    [workchain, plainjob, liteque].map((open) => [
      `${open.name}, ${isSynced ? "synced" : "no sync"}`,
      [open, isSynced],
    ]),
  ),
);

async function measure(name, test, folder) {
  const [[open, isSynced], count] = [CONTENDERS[name], COUNTS[test]];
  let [began, handled, resolve] = [0, 0];
  const drained = new Promise((own) => (resolve = own));
  const queue = await open(`${folder}/jobs.db`, isSynced, () => {
    // A worker's start is not part of its rate.
    if (handled++ === 0) began = performance.now();
    if (handled === count) resolve();
  });
  const enqueue = async (count) => {
    for (let number = 0; number < count; number++) await queue.enqueue(number);
  };
  if (test === "drain") await enqueue(count);
  began = performance.now();
  if (test === "drain") await Promise.all([queue.startWorker(), drained]);
  else if (test === "steps") await queue.runSteps(count);
  else if (test === "enqueue, one caller") await enqueue(count);
  else await Promise.all(Array.from({ length: AT_ONCE }, () => enqueue(count / AT_ONCE)));
  return { rate: (count * 1000) / (performance.now() - began), synchronous: queue.synchronous };
}

if (process.argv.length > 2) {
  console.log(JSON.stringify(await measure(...process.argv.slice(2))));
  process.exit(0);
}
const results = {};
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, [open]] of Object.entries(CONTENDERS)) {
    for (const test of Object.keys(COUNTS).slice(0, { workchain: 4, plainjob: 3, liteque: 2 }[open.name])) {
      const folder = mkdtempSync("./queue-");
      const { rate, synchronous } = JSON.parse(
        execFileSync(process.execPath, [process.argv[1], name, test, folder]),
      );
      rmSync(folder, { recursive: true });
      ((results[name] ??= { synchronous })[test] ??= []).push(rate);
    }
  }
}
const median = (rates) => Math.round(rates.sort((a, b) => a - b)[rates.length >> 1]).toLocaleString("en");
console.log(`| | \`synchronous\` | ${Object.keys(COUNTS).join(" | ")} |\n|---|---|--:|--:|--:|--:|`);
for (const [name, result] of Object.entries(results)) {
  const cells = Object.keys(COUNTS).map((test) => (result[test] ? median(result[test]) : ""));
  console.log(`| ${name} | ${result.synchronous} | ${cells.join(" | ")} |`);
}
