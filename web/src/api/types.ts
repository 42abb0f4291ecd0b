// Short names for the types that build.js derives from the OpenAPI document.

import type { components, paths } from "./schema";

type Schemas = components["schemas"];

export type Method = "get" | "post" | "patch" | "delete";

/** The routes that have a method. */
export type Path<M extends Method> = {
  [P in keyof paths]: paths[P] extends Record<M, object> ? P : never;
}[keyof paths];

export type Params<M extends Method, P extends keyof paths> = paths[P][M] extends {
  parameters: { query?: infer Q };
}
  ? [NonNullable<Q>] extends [never]
    ? Record<string, never>
    : NonNullable<Q>
  : never;

export type Body<M extends Method, P extends keyof paths> = paths[P][M] extends {
  requestBody?: { content: { "application/json": infer B } };
}
  ? B
  : never;

export type Answer<M extends Method, P extends keyof paths> = paths[P][M] extends {
  responses: { 200: { content: infer C } };
}
  ? C[keyof C]
  : never;

export type Bridge = Schemas["Bridge"];
export type ClientDetail = Schemas["ClientDetail"];
export type ClientEvent = Schemas["Event"];
export type Cluster = Schemas["Cluster"];
export type Fault = Schemas["Fault"];
export type Member = Schemas["Member"];
export type Message = Schemas["Message"];
export type QueueLoss = Schemas["QueueLoss"];
export type Room = Schemas["Room"];
export type Scrub = Schemas["Scrub"];
export type Shard = Schemas["Shard"];
export type Status = Schemas["Overview"];
export type Verdict = Schemas["Verdict"];

export type Branch = Answer<"get", "/retained/tree">["items"][number];
export type CrashLoss = Status["crash_loss"];
export type Queue = Answer<"get", "/queue">;
export type Role = Answer<"get", "/login">["role"];
export type Sample = Answer<"get", "/history">["samples"][number];
export type Settings = Answer<"get", "/settings">;
export type Setting = Settings["items"][number];
