import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { TestQueue } from "workchain";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.url));

/** A test on a queue with a fake clock. It runs on PostgreSQL too if a server is named. */
export function withQueue(name, body) {
  const server = process.env.WORKCHAIN_TEST_POSTGRES;
  for (const url of [undefined, ...(server ? [server] : [])]) {
    test(url ? `${name}, on PostgreSQL` : name, async () => {
      const queue = await TestQueue.create(url);
      try {
        await body(queue);
      } finally {
        await queue.close();
      }
    });
  }
}

/** A temporary folder in which the package is installed, and a way to start programs there. */
export function project(t) {
  const folder = mkdtempSync(join(tmpdir(), "workchain-"));
  const children = [];
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(PACKAGE, join(folder, "node_modules", "workchain"), "junction");
  t.after(async () => {
    children.forEach(({ child }) => child.kill("SIGKILL"));
    await Promise.all(children.map(({ ended }) => ended));
    rmSync(folder, { recursive: true });
  });
  const run = (program, ...words) => {
    const child = spawn(program, words, {
      cwd: folder,
      env: { ...process.env, NODE_TEST_CONTEXT: undefined },
    });
    const [out, errors] = [[], []];
    child.stdout.on("data", (chunk) => out.push(chunk));
    child.stderr.on("data", (chunk) => errors.push(chunk));
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const ended = once(child, "close").then(([code, signal]) => [
      code ?? signal,
      out.join(""),
      errors.join(""),
    ]);
    children.push({ child, ended });
    return { child, ended, line: async () => (await lines.next()).value };
  };
  /** The program has a `queue`, and its argument is `argument`. */
  const start = (source, argument = "") => {
    const preamble = `import { Queue } from "workchain";
      const argument = process.argv[1];
      const queue = await Queue.open(process.argv[2]);`;
    const file = /^\d+$/.test(argument) ? `${argument}.db` : "jobs.db";
    return run(process.execPath, "--input-type=module", "--eval", preamble + source, argument, file);
  };
  return { folder, path: join(folder, "jobs.db"), run, start };
}
