/** Enqueues and follows the jobs of a Tauri application's queue. Their handlers are in Rust. */

import { Channel, invoke } from "@tauri-apps/api/core";

export type State = "blocked" | "enqueued" | "running" | "succeeded" | "skipped" | "failed" | "cancelled";

/** The JSON forms of one kind of job, as its Rust types have them. */
export interface JobTypes {
  input: unknown;
  output?: unknown;
  /** What its handler gives to `ctx.progress`. */
  progress?: unknown;
  /** The payload of each signal that it waits for, by name. */
  signals?: object;
}

/** Times are milliseconds since 1970, as `new Date` takes them. */
export interface Job<T extends JobTypes> {
  id: number;
  state: State;
  /** The default is its kind. */
  label: string;
  tags: string[];
  /** How many attempts it has used. Quitting the application uses none. */
  attempts: number;
  progress: T["progress"] | null;
  /** Why its latest attempt failed or was interrupted. */
  error: string | null;
  createdAt: number;
  dueAt: number | null;
  finishedAt: number | null;
}

export interface JobDetail<T extends JobTypes> extends Job<T> {
  input: T["input"];
  /** It is null until the job has succeeded. */
  output: T["output"] | null;
}

export interface EnqueueOptions {
  label?: string;
  tags?: string[];
  /** Higher starts first. */
  priority?: number;
  delayMs?: number;
  /** A name that one unfinished job of this kind has at a time. Rust sees it as `kind:name`. */
  unique?: string;
  /** What happens if that name is in use. The default is `keep`, which gives the id of the job that has it. */
  existing?: "keep" | "replace" | "append" | "appendOrReplace" | "coalesce";
}

/** A job must match all that is given. */
export interface Selection {
  id?: number;
  states?: State[];
  tag?: string;
}

export interface ListOptions extends Selection {
  /** The default is 100. */
  limit?: number;
  /** For the next page, the id of the last job of this one. */
  before?: number;
}

export interface WatchOptions extends Selection {
  /** Ends the watch without an error. */
  signal?: AbortSignal;
}

export class WorkchainError extends Error {
  /** The name of Rust's `ErrorKind`, such as `PermissionDenied`, `InvalidInput` or `NotFound`. */
  readonly kind: string;

  constructor(kind: string, message: string) {
    super(message);
    this.name = "WorkchainError";
    this.kind = kind;
  }
}

type Refusal = { kind: string; message: string };
type Change<T extends JobTypes> = { job: Job<T> } | { end: Refusal | null };

async function call<Answer>(command: string, args: Record<string, unknown>): Promise<Answer> {
  try {
    return await invoke<Answer>(`plugin:workchain|${command}`, args);
  } catch (error) {
    if (error instanceof Error) throw error;
    // Tauri's own refusals, of a command or of its arguments, are text.
    if (typeof error === "string") throw new WorkchainError("Other", error);
    throw new WorkchainError((error as Refusal).kind, (error as Refusal).message);
  }
}

/** The jobs of one kind. The window's permissions must name it. */
export class Jobs<T extends JobTypes> {
  readonly kind: string;

  constructor(kind: string) {
    this.kind = kind;
  }

  /** Gives the job's id once it is on disk. */
  enqueue(input: T["input"], options: EnqueueOptions = {}): Promise<number> {
    return call("enqueue", { kind: this.kind, input: input ?? null, options });
  }

  get(id: number): Promise<JobDetail<T> | null> {
    return call("get", { kind: this.kind, id });
  }

  /** Newest first. */
  list({ limit, before, ...selection }: ListOptions = {}): Promise<Job<T>[]> {
    return call("list", { kind: this.kind, selection, limit, before });
  }

  /** Gives false if the job had finished. */
  cancel(id: number): Promise<boolean> {
    return call("cancel", { kind: this.kind, id });
  }

  /** Lets a job that has failed or was cancelled run again. */
  retry(id: number): Promise<boolean> {
    return call("retry", { kind: this.kind, id });
  }

  /** The signal is stored until the job waits for it. Gives false if the job had finished. */
  signal<Name extends keyof T["signals"] & string>(id: number, name: Name, payload: T["signals"][Name]): Promise<boolean> {
    return call("signal", { kind: this.kind, id, name, payload: payload ?? null });
  }

  /**
   * Gives each matching job as it stands, and again whenever its state or progress changes. A loop that is
   * slow gets only the latest of each. A watch of one id ends when that job has finished.
   */
  async *watch({ signal, ...selection }: WatchOptions = {}): AsyncGenerator<Job<T>, void> {
    const changed = new Map<number, Job<T>>();
    let end: { error: Refusal | null } | undefined;
    let wake = () => {};
    const onAbort = () => wake();
    const channel = new Channel<Change<T>>((change) => {
      if ("job" in change) changed.set(change.job.id, change.job);
      else end = { error: change.end };
      wake();
    });
    await call("watch", { kind: this.kind, selection, channel });
    signal?.addEventListener("abort", onAbort);
    try {
      while (!signal?.aborted) {
        const [job] = changed.values();
        if (job) {
          changed.delete(job.id);
          yield job;
        } else if (end?.error) {
          throw new WorkchainError(end.error.kind, end.error.message);
        } else if (end) {
          return;
        } else {
          await new Promise<void>((resolve) => (wake = resolve));
        }
      }
    } finally {
      signal?.removeEventListener("abort", onAbort);
      await call("unwatch", { channel: channel.id });
    }
  }

  /** Waits for the job to finish, and gives its output. It throws the kind `NotSucceeded` if there is none. */
  async result(id: number): Promise<T["output"]> {
    for await (const job of this.watch({ id })) {
      if (job.finishedAt !== null) break;
    }
    const job = await this.get(id);
    if (job?.state === "succeeded") return job.output;
    throw new WorkchainError("NotSucceeded", `job ${id} is ${job?.state ?? "gone"}${job?.error ? `: ${job.error}` : ""}`);
  }
}
