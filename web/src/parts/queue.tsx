// What the pages about clients and queues share.

import type { ComponentChildren } from "preact";
import { hasCode } from "../api/http";
import type { Queue } from "../api/types";
import { bytes, count, duration, rate } from "../lib/format";
import type { Polled } from "../lib/poll";
import { deadLetterReasons } from "../lib/reasons";
import { href } from "../lib/route";
import { Badge, None, Stat } from "../ui/figures";
import { Card } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Text } from "../ui/Text";

/** A shared group has a queue, but is not a client. */
export const isGroup = (id: string) => id.startsWith("$share/");

const longestSearch = 256;

/** As much of a search as the API takes, so that a long id can be pasted whole. */
export const searchable = (text?: string) =>
  text?.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(longestSearch)).read);

const link =
  (path: string) =>
  ({ id }: { id: string }) => (
    <a href={href(path, { id })}>
      <Text value={id} />
    </a>
  );

export const ClientLink = link("/client");
export const QueueLink = link("/queue");

export const Presence = ({ connected }: { connected: boolean }) => (
  <Badge dot tone={connected ? "good" : "neutral"}>
    {connected ? "Connected" : "Offline"}
  </Badge>
);

export const oldest = (queue: Pick<Queue, "messages" | "oldest_age_seconds">) =>
  queue.messages > 0 ? duration(queue.oldest_age_seconds) : <None />;

export function growth({ growth_per_second: change }: Queue) {
  if (change === null) return <None />;
  if (change === 0) return <span class="muted">Steady</span>;
  return (
    <span class={`toned ${change > 0 ? "warn" : "good"}`}>
      {(change > 0 ? "+" : "−") + rate(Math.abs(change))}
    </span>
  );
}

export function timeToDrain({ messages, growth_per_second, seconds_to_drain }: Queue) {
  if (seconds_to_drain !== null) return duration(seconds_to_drain);
  return messages === 0 || growth_per_second === null ? <None /> : <span class="muted">Not draining</span>;
}

export const deadLetterCount = ({ dead_letters }: Pick<Queue, "dead_letters">) =>
  dead_letters > 0 ? <span class="toned warn">{count(dead_letters)}</span> : <None />;

/** How many a queue has for each reason. */
export function DeadLetterReasons({ queue }: { queue: Queue }) {
  return (
    <>
      {Object.entries(queue.dead_letter_reasons).map(([reason, n]) => (
        <div class="row">
          <Badge tone="warn">
            {count(n)} {reason}
          </Badge>
          <small>{deadLetterReasons[reason]}</small>
        </div>
      ))}
    </>
  );
}

export function QueueFigures({ queue }: { queue: Queue }) {
  const note = `${bytes(queue.bytes)}, ${count(queue.in_flight)} in flight`;
  return (
    <dl class="stats">
      <Stat label="Queued" value={count(queue.messages)} note={note} />
      <Stat label="Oldest" value={oldest(queue)} note="How long it has waited" />
      <Stat label="Growth" value={growth(queue)} note="Over the last half minute" />
      <Stat label="Time to drain" value={timeToDrain(queue)} note="At that rate" />
      {queue.dead_letters > 0 && (
        <Stat
          label="Dead letters"
          value={count(queue.dead_letters)}
          note="Set aside, undelivered"
          tone="warn"
        />
      )}
    </dl>
  );
}

interface FoundProps<T> {
  from: Polled<T>;
  noun: "client" | "queue";
  children: (data: T) => ComponentChildren;
}

/** Like Loaded, for something that may have ceased to exist. */
export function Found<T>({ from, noun, children }: FoundProps<T>) {
  if (!hasCode(from.error, "not_found")) return <Loaded from={from}>{children}</Loaded>;
  return (
    <Card flush>
      <Empty icon="search" title={`There is no such ${noun}`}>
        Its session may have ended or been deleted. If it comes back, it appears here. Or look through{" "}
        <a href={href(`/${noun}s`)}>the {noun}s</a>.
      </Empty>
    </Card>
  );
}
