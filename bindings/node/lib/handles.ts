/** Following jobs that are stored. */

import { Request } from "./calls";
import { natives, type Chain } from "./chains";
import type { Connection } from "./connection";
import { WorkchainError } from "./errors";
import { fromLibrary, toLibrary } from "./forms";
import type { Abortable, Selection } from "./options";
import type { JobDetail, JobInfo } from "./views";

/** A job that is stored. To get it again later, keep its `id` and give that to `Job.handle`. */
export class Handle<Output = unknown> {
  readonly #connection: Connection;
  readonly id: number;
  readonly run: number;
  /** Nothing was stored, because an unfinished run has the same unique name. The handle is for that. */
  readonly wasKept: boolean;

  /** @internal */
  constructor(connection: Connection, [id, run, wasKept]: [number, number, boolean]) {
    this.#connection = connection;
    [this.id, this.run, this.wasKept] = [id, run, wasKept];
  }

  /** Waits until the job has finished, whichever process runs it. If it has not succeeded, the error says why. */
  async result({ signal }: Abortable = {}): Promise<Output> {
    return (await this.#connection.request("result", this.id).start(signal)).value<Output>();
  }

  /** The job as it stands. */
  info(): Promise<JobDetail<Output>> {
    return detail(this.#connection, this.id);
  }

  /** Cancels the job and those that depend on it. It gives `false` if nothing was left to cancel. */
  async cancel(): Promise<boolean> {
    return (await this.#connection.value<number>("cancel", { id: this.id })) > 0;
  }

  /** Follows its state and its progress until it has finished. */
  watch({ signal }: Abortable = {}): AsyncGenerator<JobInfo, void> {
    return watch(this.#connection, { id: this.id }, signal);
  }

  /** The reasons for which it waits. */
  why(): Promise<string[]> {
    return this.#connection.value("why", this.id);
  }

  /** What its attempts have logged, with the stack of each error that they have thrown. */
  log(): Promise<string> {
    return this.#connection.value("log", this.id);
  }
}

/** @internal */
export async function detail<Output>(connection: Connection, id: number): Promise<JobDetail<Output>> {
  const view = await connection.value<object | null>("get", id);
  if (!view) throw new WorkchainError("NotFound", `there is no job ${id}; it may have been pruned`);
  return fromLibrary(view);
}

/** @internal */
export async function* watch(
  connection: Connection,
  selection: Selection,
  signal?: AbortSignal,
): AsyncGenerator<JobInfo, void> {
  const changes = (await connection.request("watch", toLibrary(selection)).start()).object;
  try {
    const next = new Request(changes, "next");
    for (let view; (view = (await next.start(signal)).value<object | null>());) yield fromLibrary(view);
  } finally {
    changes.release();
  }
}

/** @internal */
export async function enqueueAll<Output>(
  connection: Connection,
  chains: Chain<Output>[],
): Promise<Handle<Output>[]> {
  const others = natives(chains);
  const kinds = chains.map((chain) => chain.lastKind);
  const stored = await connection.value<[number, number, boolean][]>("enqueue", kinds, others);
  return stored.map((it) => new Handle(connection, it));
}
