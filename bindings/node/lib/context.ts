/** What a handler is given. */

import { AsyncLocalStorage } from "node:async_hooks";

import { Request, type Reply } from "./calls";
import { natives, type Chain, type Outputs, type Work } from "./chains";
import { Fail, WorkchainError } from "./errors";
import { dateOf, fromLibrary, seconds, timeInSeconds } from "./forms";
import type { LibraryObject } from "./native";

/** The attempt and the step whose code is running. */
const currentStep = new AsyncLocalStorage<{ attempt: LibraryObject; step: LibraryObject }>();

interface View {
  id: number;
  run: number;
  tags: string[];
  attempt: number;
  isLastAttempt: boolean;
  idempotencyKey: string;
  scheduledFor: Date | null;
}

/**
 * The first argument of a handler. Each length of time is in milliseconds.
 *
 * A step is done once for a job, and is known by its name. A step that has to wait never resolves: the attempt ends, and
 * the handler later runs again from its start. Each step that is done then gives its result at once.
 */
export class Context {
  readonly #attempt: LibraryObject;
  readonly #park: (error: WorkchainError) => void;
  #view: View | undefined;
  #stop: AbortController | undefined;
  #end: AbortController | undefined;
  #runningSteps = 0;
  #onStepsEnded: (() => void) | undefined;
  #parked: WorkchainError | undefined;
  readonly kind: string;

  /** @internal */
  constructor(attempt: LibraryObject, kind: string, park: (error: WorkchainError) => void) {
    [this.#attempt, this.kind, this.#park] = [attempt, kind, park];
  }

  /** @internal */
  end(): void {
    this.#end?.abort();
    if (this.#parked) this.#stop?.abort(this.#parked);
  }

  /** @internal */
  stepsEnded(): Promise<void> | undefined {
    return this.#runningSteps ? new Promise((resolve) => (this.#onStepsEnded = resolve)) : undefined;
  }

  get #described(): View {
    return (this.#view ??= fromLibrary<View>(new Request(this.#attempt, "describe").call().value()));
  }

  /** The job's id. */
  get id(): number {
    return this.#described.id;
  }

  /** The id of its run. */
  get run(): number {
    return this.#described.run;
  }

  /** The job's tags, sorted. */
  get tags(): string[] {
    return this.#described.tags;
  }

  /** The number of this attempt, from 1. Interruptions and snoozes do not raise it. */
  get attempt(): number {
    return this.#described.attempt;
  }

  /** Whether the job fails if this attempt does. */
  get isLastAttempt(): boolean {
    return this.#described.isLastAttempt;
  }

  /** A key that is the same in each attempt of this job, and that no other job has in any queue. */
  get idempotencyKey(): string {
    return this.#described.idempotencyKey;
  }

  /** The slot that a schedule has started it for. */
  get scheduledFor(): Date | null {
    return this.#described.scheduledFor;
  }

  /** It is aborted when the handler is told to stop, by a cancel, a timeout or a shutdown. */
  get signal(): AbortSignal {
    if (!this.#stop) {
      const [stop, end] = ([this.#stop, this.#end] = [new AbortController(), new AbortController()]);
      new Request(this.#attempt, "stopped").start(end.signal).catch((reason) => {
        if (!end.signal.aborted) stop.abort(reason);
      });
    }
    return this.#stop.signal;
  }

  /** The time on the queue's clock, which in a test is the fake one. */
  now(): Date {
    return dateOf(new Request(this.#attempt, "now").call().value());
  }

  /** Shows how far the job has come. It is cheap enough for a loop. */
  progress(value: unknown): void {
    new Request(this.#attempt, "progress", value).call();
  }

  /** Adds a line to the job's log. */
  log(line: string): void {
    new Request(this.#attempt, "log", String(line).toWellFormed()).call();
  }

  /** Stores a value for the next attempt, whatever ends this one. */
  async checkpoint(value: unknown): Promise<void> {
    await new Request(this.#attempt, "checkpoint", value).start();
  }

  /** The latest checkpoint of this attempt or an earlier one. */
  lastCheckpoint<T>(): T | null {
    return new Request(this.#attempt, "last_checkpoint").call().value();
  }

  /** Waits on the queue's clock, and throws if the handler is told to stop. It is no step. */
  async sleep(length: number): Promise<void> {
    await new Request(this.#attempt, "sleep", seconds(length)).start();
  }

  /** Stores the chain along with this job's success, or within a step along with that step. */
  enqueue(chain: Chain): void {
    this.#request("enqueue", null, natives([chain])).call();
  }

  /** Runs `code` once for this job, and records its result. */
  step<T>(name: string, code: () => T | Promise<T>): Promise<T> {
    return this.#asStep(async () => {
      const reply = await this.#request("step", name).start();
      const step = reply.made;
      if (!step) return reply.value<T>();
      let recording: Request;
      try {
        const result = await currentStep.run({ attempt: this.#attempt, step }, code);
        recording = recordingOf(step, name, result);
      } catch (error) {
        new Request(step, "fail").call();
        throw error;
      }
      return (await recording.start()).value<T>();
    });
  }

  /** A step that ends this long after the job first came to it. */
  async sleepFor(name: string, length: number): Promise<void> {
    await this.#wait("sleep_for", [name, seconds(length)]);
  }

  /** A step that ends at this time. */
  async sleepUntil(name: string, time: Date): Promise<void> {
    await this.#wait("sleep_until", [name, timeInSeconds(time)]);
  }

  /** A step that gives the payload of the next signal of this name, or `undefined` after the timeout. */
  waitFor<T>(signal: string, options?: { step?: string }): Promise<T>;
  waitFor<T>(signal: string, options: { step?: string; timeout: number }): Promise<T | undefined>;
  async waitFor<T>(signal: string, options: { step?: string; timeout?: number } = {}): Promise<T> {
    const timeout = options.timeout === undefined ? null : seconds(options.timeout);
    return (await this.#wait("wait_for", { signal, step: options.step, timeout })).value<T[]>()[0];
  }

  /** A step that enqueues a child job, once, and gives its output. It throws if the child does not succeed. */
  async call<T>(name: string, work: Work<T>): Promise<T> {
    return (await this.callAll(name, [work]))[0];
  }

  /** `call`, for children that run side by side. */
  async callAll<Works extends Work[]>(name: string, works: [...Works]): Promise<Outputs<Works>> {
    return (await this.#wait("call", name, natives(works))).value();
  }

  #request(name: string, argument: unknown, others: LibraryObject[] = []): Request {
    const current = currentStep.getStore();
    return current?.attempt === this.#attempt
      ? new Request(current.step, "within", { [name]: argument }, [this.#attempt, ...others])
      : new Request(this.#attempt, name, argument, others);
  }

  #wait(name: string, argument: unknown, others?: LibraryObject[]): Promise<Reply> {
    return this.#asStep(() => this.#request(name, argument, others).start());
  }

  /** A `catch` in the handler must not take a wait for a failure. The steps beside it are recorded first. */
  async #asStep<T>(step: () => Promise<T>): Promise<T> {
    this.#runningSteps += 1;
    try {
      if (!this.#parked || currentStep.getStore()) return await step();
    } catch (error) {
      if (!(error instanceof WorkchainError && error.kind === "Parked")) throw error;
      this.#parked = error;
    } finally {
      this.#runningSteps -= 1;
      if (this.#parked && this.#runningSteps === 0) this.#park(this.#parked);
      if (this.#runningSteps === 0) this.#onStepsEnded?.();
    }
    return new Promise(() => {});
  }
}

/** Another attempt would only repeat the code to get the same result. */
function recordingOf(step: LibraryObject, name: string, result: unknown): Request {
  try {
    return new Request(step, "succeed", result);
  } catch (error) {
    throw new Fail(`the result of the step "${name}" cannot be used: ${(error as Error).message}`);
  }
}
