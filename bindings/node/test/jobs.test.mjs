// Jobs, chains, retries, schedules, conditions and values.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { Fail, Queue, RetryAfter, Snooze, combine } from "workchain";

import { withQueue } from "./support.mjs";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];

withQueue("a job has its defaults, and its handle gives the output", async (queue) => {
  const handler = (ctx, { path }) => (ctx.log(`attempt ${ctx.attempt} of ${ctx.id}`), path.length);
  const resize = queue.job("resize", handler, { tags: ["images"], delay: 5 * MINUTE });
  const later = await resize.enqueue({ path: "cat.jpg" }, { delay: undefined });
  const now = await resize.enqueue({ path: "a" }, { delay: 0 });
  await queue.drain();
  assert.deepEqual([await now.result(), await now.log()], [1, `attempt 1 of ${now.id}\n`]);
  assert.equal((await later.info()).dueAt - queue.now(), 5 * MINUTE);
  assert.equal((await later.why()).length, 1);
  await assert.rejects(later.result({ signal: AbortSignal.timeout(1) }), { name: "TimeoutError" });
  await queue.advance(5 * MINUTE);
  assert.equal(await (await resize.handle(later.id)).result(), 7);
  assert.deepEqual(
    (await queue.list({ tag: "images", after: later.id })).map((job) => job.id),
    [now.id],
  );
});

withQueue("a wrong call or option is named, and stores nothing", async (queue) => {
  const resize = queue.job("resize", () => {});
  for (const [attempt, message] of [
    [() => resize.enqueue({}, { maxRetries: 3 }), /unknown field `maxRetries`.*`maxAttempts`/],
    [() => resize.enqueue({}, { delay: "5s" }), /number of milliseconds/],
    [() => resize.enqueue({}, { delay: -1 }), /invalid delay/],
    [() => queue.enqueue(resize), /as `job.work/],
    [() => queue.job("resize", () => {}), /already/],
    [() => queue.cancel({ id: undefined }), /which jobs/],
    [() => queue.cancel(7), /which jobs/],
    [() => Queue.open(), /path/],
    [() => queue.schedule("s", resize.work(), { cron: "61 * * * *", zone: "UTC" }), /61/],
  ]) {
    await assert.rejects(async () => attempt(), { kind: "InvalidInput", message });
  }
  assert.equal(await queue.count(), 0);
});

withQueue("outputs fill what a job leaves out, and a join gets them all", async (queue) => {
  const measure = queue.job("measure", (ctx, { path }) => ({ size: path.length, unit: "bytes" }));
  const describe = queue.job("describe", (ctx, { size, unit }) => `${size} ${unit}`);
  const join = queue.job("join", (ctx, { parts }) => parts.join(", "), { parents: "parts" });
  const one = measure.work({ path: "a" }).andThen(describe.work({ unit: "B" }));
  const other = measure.work({ path: "bc" }).andThen(describe.work({ unit: "B" }, { merger: "overwrite" }));
  const chain = combine(one, other).andThen(join.work()).unique("sizes");
  const [joined, again] = [await queue.enqueue(chain), await queue.enqueue(chain)];
  await queue.drain();
  assert.deepEqual([await joined.result(), again.id, again.wasKept], ["1 B, 2 bytes", joined.id, true]);
});

withQueue("retries follow the backoff and what the handler throws", async (queue) => {
  const [start, times] = [queue.now(), []];
  const errors = [new RangeError("x"), new Snooze(HOUR), new RetryAfter(5000), new Fail("no")];
  const handler = (ctx) => {
    times.push(`${(ctx.now() - start) / 1000}:${ctx.attempt}`);
    if (errors.length) throw errors.shift();
  };
  const backoff = { wait: 10_000, growth: "fixed", jitter: 0 };
  const handle = await queue.job("flaky", handler, { maxAttempts: 9, backoff }).enqueue();
  await queue.advance(DAY);
  assert.deepEqual(times, ["0:1", "10:2", "3610:2", "3615:3"]);
  assert.equal((await handle.info()).history[0].error, "RangeError: x");
  assert.match(await handle.log(), /at .*jobs\.test\.mjs/);
  await assert.rejects(handle.result(), { kind: "NotSucceeded", message: /has failed: no/ });
  assert.equal(await queue.retry({ id: handle.id }), 1);
  await queue.drain();
  assert.equal(await handle.result(), null);
});

withQueue("a week of a schedule, and a condition", async (queue) => {
  const days = [];
  const sync = queue.job("sync", (ctx) => void days.push(ctx.scheduledFor.getUTCDate()), {
    requires: ["network"],
  });
  await queue.schedule("weekdays", sync.work(), { cron: "0 3 * * mon-fri", zone: "Europe/Berlin" });
  await queue.advance(7 * DAY);
  queue.setCondition("network", false);
  await queue.advance(DAY);
  assert.deepEqual(days, [7, 8, 9, 10, 11]);
  queue.setCondition("network", true);
  await queue.drain();
  assert.deepEqual(days.slice(5), [14]);
  await queue.setScheduleEnabled("weekdays", false);
  assert.deepEqual(await queue.schedules(), [{ name: "weekdays", enabled: false, nextSlot: null }]);
  assert.ok(await queue.removeSchedule("weekdays"));
});

test("a cancel or a shutdown aborts the handler's signal, and a shutdown uses no attempt", async (t) => {
  const queue = await Queue.temporary();
  t.after(() => queue.close());
  const reasons = [];
  const endless = queue.job("endless", async (ctx) => {
    const aborted = once(ctx.signal, "abort");
    await ctx.checkpoint(1);
    ctx.progress(ctx.lastCheckpoint());
    await aborted;
    reasons.push(ctx.signal.reason.message);
    ctx.signal.throwIfAborted();
  });
  const worker = await queue.startWorker();
  const [cancelled, interrupted] = await queue.enqueueAll([endless.work(), endless.work()]);
  for await (const job of interrupted.watch()) if (job.progress === 1) break;
  for await (const job of cancelled.watch()) if (job.progress === 1) await cancelled.cancel();
  await worker.stop();
  assert.deepEqual(reasons, ["the job was cancelled", "the worker shut down"]);
  const { state, attempts } = await interrupted.info();
  assert.deepEqual([state, attempts], ["enqueued", 0]);
});

withQueue(
  "a value arrives whole, or is refused as an input and fails only its job as an output",
  async (queue) => {
    const circle = {};
    circle.self = circle;
    const bad = [
      NaN,
      [Infinity],
      "\ud800",
      { "\udc00": 1 },
      2 ** 53,
      1n,
      new Map(),
      { toJSON: () => new Map([[1, 2]]) },
      new URL("a:b"),
      new (class {})(),
      new Date(),
      Buffer.from("a"),
      circle,
    ];
    const good = [
      2 ** 53 - 1,
      0.1,
      1e308,
      5e-324,
      "\0 😀 12345678901234567890",
      { "": [null] },
      `1234567890123456${"\n".repeat(6e6)}`,
      0.1234567890123456,
    ];
    const give = queue.job("give", (ctx, place) => [...bad, ...good][place]);
    for (const value of bad) await assert.rejects(give.enqueue(value), { kind: "InvalidInput" });
    const handles = await queue.enqueueAll([...bad, ...good].map((_, place) => give.work(place)));
    await queue.drain();
    assert.deepEqual(await Promise.all(handles.slice(bad.length).map((it) => it.result())), good);
    const failed = await queue.list({ state: "failed" });
    assert.deepEqual(
      failed.map((job) => [job.attempts, job.error.slice(0, 10)]),
      bad.map(() => [1, "its output"]),
    );
  },
);

withQueue("whatever a handler throws fails only its job", async (queue) => {
  const unprintable = Object.assign(new Error(), { toString: null });
  const thrown = [undefined, "text", Object.create(null), new Error("\ud800"), unprintable, new Snooze(NaN)];
  const job = queue.job("throw", (ctx, place) => (place < 0 ? 0 : Promise.reject(thrown[place])), {
    maxAttempts: 1,
  });
  await queue.enqueueAll([...thrown.keys(), -1].map((place) => job.work(place)));
  await queue.drain();
  assert.deepEqual(
    (await queue.list()).map((it) => it.state),
    [...thrown.map(() => "failed"), "succeeded"],
  );
});

withQueue("a list has every job unless it is given a limit", async (queue) => {
  const job = queue.job("nothing", () => {});
  await queue.enqueueAll(Array.from({ length: 150 }, () => job.work()));
  assert.deepEqual([(await queue.list()).length, (await queue.list({ limit: 2 })).length], [150, 2]);
});

withQueue("the job after an empty combination gets an empty list", async (queue) => {
  const total = queue.job("total", (ctx, { sizes }) => sizes, { parents: "sizes" });
  const handle = await queue.enqueue(combine().andThen(total.work()));
  await queue.drain();
  assert.deepEqual(await handle.result(), []);
});
