/** The queue. */

import { Request, library } from "./calls";
import { natives, type Chain, type Outputs } from "./chains";
import { Connection } from "./connection";
import { invalid } from "./errors";
import { dateOf, fromLibrary, toLibrary } from "./forms";
import { detail, enqueueAll, watch, type Handle } from "./handles";
import { Job } from "./jobs";
import type {
  Abortable,
  JobOptions,
  Listing,
  QueueOptions,
  ScheduleOptions,
  Selection,
  WorkerOptions,
} from "./options";
import type { JobDetail, JobInfo, ScheduleInfo } from "./views";
import { Worker, type Handler, type Handlers } from "./worker";

type Handles<Outputs> = { [Place in keyof Outputs]: Handle<Outputs[Place]> };

/** A queue in a SQLite file, or at a PostgreSQL URL. Any number of processes can share it. */
export class Queue {
  /** @internal */
  protected readonly connection: Connection;
  /** @internal */
  protected readonly handlers: Handlers = new Map();

  protected constructor(connection: unknown) {
    if (!(connection instanceof Connection)) throw invalid("open a queue with `await Queue.open(path)`");
    this.connection = connection;
  }

  /** Opens a queue, and creates it if it is missing. An open queue does not keep the process alive. */
  static async open(pathOrUrl: string, options: QueueOptions = {}): Promise<Queue> {
    if (typeof pathOrUrl !== "string")
      throw invalid("give the path of the queue's file, or a PostgreSQL URL");
    const request = new Request(library, "open", { address: pathOrUrl, options: toLibrary(options) });
    return new Queue(new Connection((await request.start()).object));
  }

  /** Creates a queue whose files are deleted when it is closed. */
  static async temporary(): Promise<Queue> {
    const request = new Request(library, "open", { address: null, options: {} });
    return new Queue(new Connection((await request.start()).object));
  }

  /**
   * Declares a kind of job, with its handler and its default options. The kind is stored with each job, and
   * tells a worker which handler to call.
   */
  job<Input = void, Output = void>(
    kind: string,
    handler: Handler<Input, Output>,
    defaults: JobOptions = {},
  ): Job<Input, Output> {
    if (typeof handler !== "function") throw invalid("give the kind, the handler, and then any defaults");
    if (this.handlers.has(kind)) throw invalid(`the queue has a handler for "${kind}" already`);
    const job = new Job<Input, Output>(this.connection, kind, defaults);
    this.handlers.set(kind, handler);
    return job;
  }

  /** Stores all the jobs of a chain in one commit, and returns the handle of its last job. */
  async enqueue<Output>(chain: Chain<Output>): Promise<Handle<Output>> {
    return (await this.enqueueAll([chain]))[0];
  }

  /** Stores many chains in one commit, each as a separate run. */
  enqueueAll<Chains extends Chain[]>(chains: [...Chains]): Promise<Handles<Outputs<Chains>>> {
    return enqueueAll(this.connection, [...chains]) as Promise<Handles<Outputs<Chains>>>;
  }

  /** Starts a worker for the kinds of job declared so far. */
  startWorker(options: WorkerOptions = {}): Promise<Worker> {
    return Worker.start(this.connection, this.handlers, options);
  }

  /** Runs jobs until none can start now, and returns how many jobs are still unfinished. */
  async runUntilIdle(options: WorkerOptions = {}): Promise<number> {
    return (await this.startWorker(options)).leaveWhenIdle();
  }

  /** Returns a stored job of any kind. */
  get(id: number): Promise<JobDetail> {
    return detail(this.connection, id);
  }

  /** Returns the matching jobs, oldest first by default. */
  async list({ limit, after, newestFirst = false, ...selection }: Listing = {}): Promise<JobInfo[]> {
    const listing = { selection: toLibrary(selection), after, limit, newest_first: newestFirst };
    const reply = await this.connection.request("list", listing).start();
    return reply.brief<object[]>().map(fromLibrary<JobInfo>);
  }

  /** Returns the number of matching jobs. */
  async count(selection: Selection = {}): Promise<number> {
    return this.connection.value("count", toLibrary(selection));
  }

  /**
   * Yields a matching job each time its state or progress changes. A watch of one job or one run ends when
   * that has finished. Any other watch continues until you end it.
   */
  watch({ signal, ...selection }: Selection & Abortable = {}): AsyncGenerator<JobInfo, void> {
    return watch(this.connection, selection, signal);
  }

  /** Returns the reasons why a job is waiting. */
  why(id: number): Promise<string[]> {
    return this.connection.value("why", id);
  }

  /** Cancels the matching jobs and their dependents, and returns how many jobs it cancelled. */
  cancel(selection: Selection): Promise<number> {
    return this.#change("cancel", selection);
  }

  /**
   * Gives new attempts to the matching jobs that failed or were cancelled. Returns how many jobs will run
   * again, including their dependents.
   */
  retry(selection: Selection): Promise<number> {
    return this.#change("retry", selection);
  }

  /** Ends the delays and backoffs of the matching jobs, and returns their number. */
  runNow(selection: Selection): Promise<number> {
    return this.#change("run_now", selection);
  }

  async #change(name: string, selection: Selection): Promise<number> {
    const values = Object.values(selection ?? {});
    if (values.length === 0 || values.some((value) => value === undefined || value === null)) {
      throw invalid("say which jobs, as in `{ id }` or `{ tag }`, with a value for each");
    }
    return this.connection.value(name, toLibrary(selection));
  }

  /**
   * Sends a signal to the job with this id or unique name. The signal is kept until the job waits for it.
   * Returns `false` if the job has finished, or has already received a signal with the same `key`.
   */
  signal(
    to: number | string,
    name: string,
    payload: unknown = null,
    { key }: { key?: string } = {},
  ): Promise<boolean> {
    return this.connection.value("signal", { to, name, payload, key });
  }

  /** Saves a schedule that runs `chain` again and again. Saving the same schedule again changes nothing. */
  async schedule(name: string, chain: Chain, options: ScheduleOptions): Promise<void> {
    await this.connection.value("schedule", { ...toLibrary(options), name }, natives([chain]));
  }

  /** Returns every schedule, ordered by name. */
  async schedules(): Promise<ScheduleInfo[]> {
    return (await this.connection.value<object[]>("schedules")).map(fromLibrary<ScheduleInfo>);
  }

  /**
   * Enables or disables a schedule. A disabled schedule starts no runs, and the times that pass meanwhile do
   * not count as missed.
   */
  async setScheduleEnabled(name: string, enabled: boolean): Promise<void> {
    await this.connection.value("enable_schedule", { name, enabled });
  }

  /** Removes a schedule, and returns whether it existed. */
  removeSchedule(name: string): Promise<boolean> {
    return this.connection.value("remove_schedule", name);
  }

  /** Returns the time on the queue's clock. */
  now(): Date {
    return dateOf(this.connection.request("now").call().value());
  }

  /** Reads the whole queue, and rejects if it is damaged. */
  async check(): Promise<void> {
    await this.connection.value("check");
  }

  /** Stops the queue's workers, and closes the queue. This also happens when the process exits. */
  close(): Promise<void> {
    return this.connection.close();
  }
}
