/** The native module, which `src/lib.rs` defines. */

import { existsSync } from "node:fs";
import { join } from "node:path";

/** The kind of error if the call has failed, the value or the message, and an object. */
export type NativeReply = [string | null, string, LibraryObject | null];

export interface LibraryObject {
  call(request: string, others: LibraryObject[], timeout: number): NativeReply | null;
  start(request: string, others: LibraryObject[]): Pending;
  release(): void;
}

export interface Pending {
  poll(woken: Woken, number: number): NativeReply | null;
  close(): void;
}

export interface Woken {
  take(): number[];
}

const system = `${process.platform}-${process.arch}`;
const path = join(__dirname, "..", "native", `${system}.node`);
if (!existsSync(path)) {
  throw new Error(`this package of workchain has not been built for ${system}: there is no ${path}`);
}

export const native: {
  LibraryObject: new () => LibraryObject;
  Woken: new (notify: () => void) => Woken;
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- Only `require` loads a native module.
} = require(path);
