// The type checker reads this, to show that inputs and outputs keep their types. Nothing runs it.

import { Queue, combine } from "workchain";

const queue = await Queue.open("jobs.db");
const measure = queue.job("measure", async (_, input: { path: string }) => input.path.length);
const describe = queue.job("describe", async (ctx, input: { path: string }) => {
  const size: number = await ctx.call("measure", measure.work(input));
  return `${size} bytes`;
});

export const size: number = await (await measure.enqueue({ path: "a" })).result();
const chain = combine(measure.work({ path: "a" }), describe.work()).andThen(describe.work());
export const text: string = await (await queue.enqueue(chain)).result();
await queue.job("plain", () => {}).enqueue();

// @ts-expect-error The path is text.
await measure.enqueue({ path: 1 });
// @ts-expect-error The chain ends with text.
export const wrong: number = await (await queue.enqueue(chain)).result();
// @ts-expect-error A step of a chain is single jobs.
chain.andThen(chain);

measure.work({ path: "a" }).andThen(...["a", "b"].map((path) => describe.work({ path })));
const [measured, described] = await queue.enqueueAll([measure.work(), describe.work()]);
export const both: [number, string] = [await measured.result(), await described.result()];
