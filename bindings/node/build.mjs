// Builds the native module, and puts it where the package looks for it. The arguments go to cargo.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";

const command = [
  "build",
  "--locked",
  "--message-format",
  "json-render-diagnostics",
  ...process.argv.slice(2),
];
const printed = execFileSync("cargo", command, { stdio: ["ignore", "pipe", "inherit"], maxBuffer: 1 << 26 });
const messages = String(printed)
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));
const built = messages.find((it) => it.reason === "compiler-artifact" && it.target.name === "workchain_node");
const module = `native/${process.platform}-${process.arch}.node`;
mkdirSync("native", { recursive: true });
rmSync(module, { force: true });
copyFileSync(
  built.filenames.find((name) => /\.(so|dylib|dll)$/.test(name)),
  module,
);
