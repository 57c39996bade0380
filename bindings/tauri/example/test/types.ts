// The type checker runs this file: each line after an expected error must be refused.

import { Jobs } from "tauri-plugin-workchain-api";

const orders = new Jobs<{ input: { item: string }; output: number; signals: { approved: boolean } }>("order");

export const total: number = await orders.result(await orders.enqueue({ item: "tea" }));
await orders.signal(1, "approved", true);
// @ts-expect-error: the input has no such field.
await orders.enqueue({ name: "tea" });
// @ts-expect-error: the job has no such signal.
await orders.signal(1, "paid", true);
// @ts-expect-error: the payload has another type.
await orders.signal(1, "approved", "yes");
