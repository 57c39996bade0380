/** The errors that the queue gives, and those by which a handler says what is to happen next. */

import type { LibraryObject } from "./native";

export type ErrorKind =
  | "InvalidInput"
  | "NotFound"
  | "Conflict"
  | "NotSucceeded"
  | "QueueFull"
  | "Unavailable"
  | "PermissionDenied"
  | "DiskFull"
  | "Corrupt"
  | "Unsupported"
  | "Closed"
  | "Stopped"
  | "TimedOut"
  | "Parked"
  | "Other";

/** Any error of the queue. */
export class WorkchainError extends Error {
  override name = "WorkchainError";

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
  }
}

/** The library's own form of each error, whose meaning holds if a handler passes the error on. */
export const nativeErrors = new WeakMap<object, LibraryObject>();

export function invalid(message: string): WorkchainError {
  return new WorkchainError("InvalidInput", message);
}

/** A handler throws this to fail its job for good, whatever attempts it has left. */
export class Fail extends Error {
  override name = "Fail";
}

/** A handler throws this for a failed attempt with a wait of this many milliseconds in place of the backoff. */
export class RetryAfter extends Error {
  override name = "RetryAfter";

  constructor(
    readonly wait: number,
    reason = "it is to be tried again",
  ) {
    super(reason);
  }
}

/** A handler throws this to run again after this many milliseconds. It uses no attempt. */
export class Snooze extends Error {
  override name = "Snooze";

  constructor(readonly wait: number) {
    super("it is to go on later");
  }
}
