// Calls to /api/v1, typed by its OpenAPI document.

import { type Query, withQuery } from "../lib/route";
import { loginProblem, session } from "./session";
import type { Answer, Body, Method, Params, Path } from "./types";

/** The broker's refusal, or with the code "unreachable", the lack of any answer. */
export class APIError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export const hasCode = (error: Error | undefined, code: string) =>
  error instanceof APIError && error.code === code;

const readTimeoutMs = 15_000;
const changeTimeoutMs = 60_000;

interface Options {
  query?: unknown;
  body?: unknown;
  signal?: AbortSignal;
  /** In place of the session's. */
  token?: string;
  /** It takes longer the more there is to do, so it has no time limit. */
  patient?: boolean;
}

function unreachable(method: Method): APIError {
  const advice = method === "get" ? "this page keeps trying" : "a change may or may not have been made";
  return new APIError("unreachable", `The broker does not answer. Check that it is running; ${advice}.`);
}

async function request(
  method: Method,
  path: string,
  { query, body, signal, token }: Options,
): Promise<Response> {
  const sender = session.value;
  // The address is relative, so that a proxy can put the dashboard under any prefix.
  const response = await fetch(withQuery(`api/v1${path}`, query as Query), {
    method: method.toUpperCase(),
    headers: {
      Authorization: `Bearer ${token ?? sender?.token}`,
      ...(body !== undefined && { "Content-Type": "application/json" }),
    },
    body: JSON.stringify(body),
    cache: "no-store",
    signal,
  }).catch(() => Promise.reject(unreachable(method)));
  if (response.ok) return response;

  if (response.status === 401 && token === undefined && sender && sender === session.value) {
    loginProblem.value = new Error("Your login has run out, or the token was changed. Log in again.");
    session.value = undefined;
  }
  const failure = await response.json().catch(() => undefined);
  throw typeof failure?.message === "string"
    ? new APIError(failure.code, failure.message)
    : new APIError(
        "failed",
        `Something between here and the broker answered with status ${response.status}.`,
      );
}

async function call<T>(method: Method, path: string, options: Options): Promise<T> {
  const timeout = AbortSignal.timeout(method === "get" ? readTimeoutMs : changeTimeoutMs);
  const signal = AbortSignal.any([options.signal ?? [], options.patient ? [] : timeout].flat());
  const response = await request(method, path, { ...options, signal });
  return response.json().catch(() => Promise.reject(unreachable(method)));
}

export const get = <P extends Path<"get">>(path: P, query: Params<"get", P>, signal?: AbortSignal) =>
  call<Answer<"get", P>>("get", path, { query, signal });

/** For a change that takes parameters. */
export const send = <M extends Method, P extends Path<M>>(
  method: M,
  path: P,
  query: Params<M, P>,
  options?: Pick<Options, "patient">,
) => call<Answer<M, P>>(method, path, { ...options, query });

/** For one that takes a body. */
export const submit = <M extends Method, P extends Path<M>>(
  method: M,
  path: P,
  body: Body<M, P>,
  signal?: AbortSignal,
) => call<Answer<M, P>>(method, path, { body, signal });

/** The objects of a stream that has one on each line, in the batches that they arrive in. */
export async function* lines<P extends Path<"get">>(path: P, query: Params<"get", P>, signal: AbortSignal) {
  const { body } = await request("get", path, { query, signal });
  const reader = body!.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop() ?? "";
    yield whole.map((line) => JSON.parse(line) as Answer<"get", P>);
  }
}

/** Trades a token, or the code in a link from `holdfast dashboard`, for a session. */
export async function logIn(secret: string) {
  const { token, role } = await call<Answer<"post", "/login">>("post", "/login", { token: secret });
  loginProblem.value = undefined;
  session.value = { token, role };
}
