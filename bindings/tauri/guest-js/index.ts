/** Enqueues and follows the jobs of a Tauri application's queue. Their handlers are written in Rust. */

import { Channel, invoke } from "@tauri-apps/api/core";

export type State = "blocked" | "enqueued" | "running" | "succeeded" | "skipped" | "failed" | "cancelled";

/** The types of one kind of job. They must match the JSON form of its Rust types. */
export interface JobTypes {
  input: unknown;
  output?: unknown;
  /** The value that the handler passes to `ctx.progress`. */
  progress?: unknown;
  /** The payload of each signal that the job waits for, by the signal's name. */
  signals?: object;
}

/** A stored job. */
export interface JobInfo<T extends JobTypes> {
  id: number;
  state: State;
  /** The name to show for the job. The default is its kind. */
  label: string;
  tags: string[];
  /**
   * How many attempts the job has used. An attempt that quitting the application interrupts does not count.
   */
  attempts: number;
  progress: T["progress"] | null;
  /** Why the latest attempt failed or was interrupted. */
  error: string | null;
  createdAt: Date;
  dueAt: Date | null;
  finishedAt: Date | null;
}

export interface JobDetail<T extends JobTypes> extends JobInfo<T> {
  input: T["input"];
  /** The handler's output, which is null until the job has succeeded. */
  output: T["output"] | null;
}

/** What an enqueue does if an unfinished job already has the same unique name. */
export type Existing = "keep" | "replace" | "append" | "append-or-replace" | "coalesce";

export interface EnqueueOptions {
  label?: string;
  tags?: string[];
  /** Jobs with a higher priority start first. */
  priority?: number;
  /** How many milliseconds the job waits before it can start. */
  delay?: number;
  /**
   * A unique name, which prevents duplicates among the jobs of this kind. Rust code sees it as `kind:name`.
   */
  unique?: string;
  /**
   * What happens if an unfinished job already has the unique name. The default is `keep`, which stores
   * nothing and returns the id of that job.
   */
  existing?: Existing;
}

/** A filter for jobs. A job must match every field that is given. */
export interface Selection {
  id?: number;
  /** The job's state, or several of which it must have one. */
  state?: State | State[];
  tag?: string;
}

export interface Listing extends Selection {
  /** The most jobs on the page. The default is 100. */
  limit?: number;
  /** Where to continue: the id of the last job of the previous page. */
  after?: number;
}

export interface WatchOptions extends Selection {
  /** Aborting this signal ends the watch without an error. */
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
type Change<T extends JobTypes> = { job: JobInfo<T> } | { end: Refusal | null };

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

/** The plug-in takes the states as a list. */
function toPlugin({ state = [], ...selection }: Selection): object {
  return { ...selection, state: [state].flat() };
}

/** The plug-in sends times as milliseconds since 1970. */
function withDates<Job extends JobInfo<JobTypes>>(job: Job): Job {
  const dateOf = (time: Date | null) => (time === null ? null : new Date(time));
  return { ...job, createdAt: dateOf(job.createdAt), dueAt: dateOf(job.dueAt), finishedAt: dateOf(job.finishedAt) };
}

/** Gives a page access to the jobs of one kind. The window's permissions must allow that kind. */
export class Jobs<T extends JobTypes> {
  readonly kind: string;

  constructor(kind: string) {
    this.kind = kind;
  }

  /** Stores a job, and returns its id once the job is on disk. */
  enqueue(input: T["input"], options: EnqueueOptions = {}): Promise<number> {
    return call("enqueue", { kind: this.kind, input: input ?? null, options });
  }

  async get(id: number): Promise<JobDetail<T> | null> {
    const job = await call<JobDetail<T> | null>("get", { kind: this.kind, id });
    return job && withDates(job);
  }

  /** Returns one page of the matching jobs, newest first. */
  async list({ limit, after, ...selection }: Listing = {}): Promise<JobInfo<T>[]> {
    const jobs = await call<JobInfo<T>[]>("list", { kind: this.kind, selection: toPlugin(selection), limit, after });
    return jobs.map(withDates);
  }

  /** Cancels a job and its dependents. Returns false if the job had already finished. */
  cancel(id: number): Promise<boolean> {
    return call("cancel", { kind: this.kind, id });
  }

  /** Gives new attempts to a job that has failed or was cancelled. */
  retry(id: number): Promise<boolean> {
    return call("retry", { kind: this.kind, id });
  }

  /**
   * Sends a signal to a job. The signal is kept until the job waits for it. Returns false if the job had
   * already finished.
   */
  signal<Name extends keyof T["signals"] & string>(id: number, name: Name, payload: T["signals"][Name]): Promise<boolean> {
    return call("signal", { kind: this.kind, id, name, payload: payload ?? null });
  }

  /**
   * Yields each matching job in its current state, and again whenever its state or progress changes. If your
   * loop is slow, it gets only the latest state of each job. A watch of one id ends when that job has
   * finished.
   */
  async *watch({ signal, ...selection }: WatchOptions = {}): AsyncGenerator<JobInfo<T>, void> {
    const changed = new Map<number, JobInfo<T>>();
    let end: { error: Refusal | null } | undefined;
    let wake = () => {};
    const onAbort = () => wake();
    const channel = new Channel<Change<T>>((change) => {
      if ("job" in change) changed.set(change.job.id, withDates(change.job));
      else end = { error: change.end };
      wake();
    });
    await call("watch", { kind: this.kind, selection: toPlugin(selection), channel });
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

  /**
   * Waits until the job has finished, and returns its output. If the job did not succeed, this throws a
   * `WorkchainError` of the kind `NotSucceeded`.
   */
  async result(id: number): Promise<T["output"]> {
    for await (const job of this.watch({ id })) {
      if (job.finishedAt !== null) break;
    }
    const job = await this.get(id);
    if (job?.state === "succeeded") return job.output;
    throw new WorkchainError("NotSucceeded", `job ${id} is ${job?.state ?? "gone"}${job?.error ? `: ${job.error}` : ""}`);
  }
}
