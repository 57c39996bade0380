/** The options of queues, jobs, workers and searches. Each length of time is in milliseconds. */

import type { State } from "./views";

export interface QueueOptions {
  /** With `process-crash`, a power cut can lose the latest commits. The default is `power-loss`. */
  durability?: "power-loss" | "process-crash";
  busyTimeout?: number;
}

/** The wait before a retry, and how it grows with each failed attempt. */
export interface Backoff {
  wait: number;
  /** The default is `exponential`. */
  growth?: "exponential" | "linear" | "fixed";
  cap?: number;
  /** The share of each wait by which it can differ, at random. */
  jitter?: number;
}

export interface JobOptions {
  maxAttempts?: number;
  backoff?: Backoff;
  /** After this long, an attempt is told to stop. */
  timeout?: number;
  /** The longest from its first start to its end. */
  deadline?: number;
  /** It fails, and does not run again, after a crash or a shutdown. */
  atMostOnce?: boolean;
  delay?: number;
  runAt?: Date;
  expiresAfter?: number;
  /** Higher starts first. */
  priority?: number;
  queue?: string;
  /** Of all jobs with this key, one runs at a time. */
  key?: string;
  /** Conditions such as `network` and `charging`, or names of your own. */
  requires?: string[];
  keepAwake?: boolean;
  label?: string;
  tags?: string[];
  /** The ids of stored jobs that it depends on. */
  after?: number[];
  when?: "all-succeeded" | "all-finished" | "any-failed";
  mayFail?: boolean;
  /** The field of its input that gets the list of its parents' outputs. */
  parents?: string;
  merger?: "overwrite" | "arrays" | "none";
}

/** What an enqueue does if an unfinished run has its unique name. */
export type Existing = "keep" | "replace" | "append" | "append-or-replace" | "coalesce";

export interface WorkerOptions {
  /** The most jobs that run at once. The default is the number of cores, and at least 4. */
  concurrency?: number;
  queues?: string[];
  /** The conditions that it meets. */
  conditions?: string[];
  /** How long `stop` waits for a handler that has been told to stop. */
  grace?: number;
}

/** It has either `every` or `cron`. */
export interface ScheduleOptions {
  every?: number;
  cron?: string;
  /** Such as `Europe/Berlin`. For `cron`, the default is this machine's. */
  zone?: string;
  /** Of the slots that pass with no worker, the `latest` runs, or `none`, or up to a number of them. */
  missed?: "latest" | "none" | number;
  overlap?: "skip" | "wait" | "replace" | "parallel";
}

/** The jobs for which all of this holds. */
export interface Selection {
  id?: number;
  run?: number;
  kind?: string;
  queue?: string;
  tag?: string;
  uniqueName?: string;
  state?: State;
}

export interface Listing extends Selection {
  /** The default is 100. */
  limit?: number;
  /** The id of the last job of the page before. */
  after?: number;
  newestFirst?: boolean;
}

export interface Abortable {
  /** It gives up the wait. The job goes on. */
  signal?: AbortSignal;
}
