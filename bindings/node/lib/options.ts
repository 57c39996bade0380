/** The options of queues, jobs, workers and searches. All lengths of time are in milliseconds. */

import type { State } from "./views";

export interface QueueOptions {
  /**
   * The failures that a stored change survives. The default is `power-loss`. With `process-crash`, a power
   * cut can lose the latest commits.
   */
  durability?: "power-loss" | "process-crash";
  busyTimeout?: number;
}

/** The wait before a retry, and how it grows with each failed attempt. */
export interface Backoff {
  wait: number;
  /** How the wait grows. The default is `exponential`. */
  growth?: "exponential" | "linear" | "fixed";
  cap?: number;
  /** The fraction by which each wait can vary at random. */
  jitter?: number;
}

export interface JobOptions {
  /** The most attempts that the job gets, including the first. The default is 10. */
  maxAttempts?: number;
  /** The wait before a retry. The default is 30 seconds, which doubles each time. */
  backoff?: Backoff;
  /** The time limit for one attempt, in milliseconds. When it has passed, the handler is told to stop. */
  timeout?: number;
  /** The time limit for the whole job, in milliseconds from its first start. */
  deadline?: number;
  /** Whether the job fails after a crash or a shutdown interrupts it, instead of starting again. */
  atMostOnce?: boolean;
  delay?: number;
  runAt?: Date;
  /** The job fails without running if it has not started within this many milliseconds. */
  expiresAfter?: number;
  /** Jobs with a higher priority start first. The default is 0. */
  priority?: number;
  /** The named queue that the job is in. The default is `default`. */
  queue?: string;
  /** Of the jobs in one named queue that have the same key, one runs at a time. */
  key?: string;
  /** The conditions that a worker must meet, such as `network`, `charging` or a name of your own. */
  requires?: string[];
  keepAwake?: boolean;
  label?: string;
  tags?: string[];
  /** The ids of stored jobs that this job depends on. */
  after?: number[];
  when?: "all-succeeded" | "all-finished" | "any-failed";
  mayFail?: boolean;
  /** The field of the job's input that receives the list of the parents' outputs. */
  parents?: string;
  merger?: "overwrite" | "arrays" | "none";
}

/** What an enqueue does if an unfinished run already has the same unique name. */
export type Existing = "keep" | "replace" | "append" | "append-or-replace" | "coalesce";

export interface WorkerOptions {
  /** The most jobs that run at once. The default is the number of cores, and at least 4. */
  concurrency?: number;
  /** The named queues whose jobs this worker runs. The default is all of them. */
  queues?: string[];
  /** The conditions that this worker meets. Jobs ask for them with `requires`. */
  conditions?: string[];
  /** How many milliseconds `stop` waits for a handler that has been told to stop. The default is 5,000. */
  grace?: number;
}

/** The options of a schedule. Give either an interval as `every` or a cron expression as `cron`. */
export interface ScheduleOptions {
  every?: number;
  cron?: string;
  /** A time zone, such as `Europe/Berlin`. For `cron`, the default is this machine's zone. */
  zone?: string;
  /**
   * Which of the scheduled times that passed while no worker was running still get a run: the `latest`,
   * `none`, or up to a number of them.
   */
  missed?: "latest" | "none" | number;
  overlap?: "skip" | "wait" | "replace" | "parallel";
}

/** A filter for jobs. A job must match every field that is given. */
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
  /** The most jobs to return, for reading them a page at a time. By default there is no limit. */
  limit?: number;
  /** Where to continue: the id of the last job of the previous page. */
  after?: number;
  newestFirst?: boolean;
}

export interface Abortable {
  /** Aborting this signal ends your wait. It does not cancel the job. */
  signal?: AbortSignal;
}
