// A list of messages, and one of them in full: for a queue, the retained tree and the tail.

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Message } from "../api/types";
import { bytes, count, duration, moment } from "../lib/format";
import { asHex, asHexDump, asJSON, asText, decode } from "../lib/payload";
import { Segments } from "../ui/controls";
import { Badge, Fact } from "../ui/figures";
import { Notice, Said } from "../ui/states";
import { Text } from "../ui/Text";

/** The most of a payload that is asked for, and drawn. */
export const longestPayload = 16 * 1024;

const previewLength = 120;

/** The start of a payload, on one line. */
function Preview({ message }: { message: Message }) {
  const { payload, payload_encoding, payload_bytes, problem } = message;
  if (problem || payload_bytes === 0) return <>{problem ?? "Empty"}</>;
  const start = payload.slice(0, previewLength);
  return (
    <Text value={payload_encoding === "text" ? start.replace(/\s+/g, " ") : asHex(decode(start, "base64"))} />
  );
}

export interface Row<K> {
  key: K;
  message: Message;
  /** Its place or its time. */
  label: ComponentChildren;
}

interface MessageListProps<K> {
  rows: Row<K>[];
  selected?: K;
  onSelect: (row: Row<K>) => void;
}

/** It is one stop for the Tab key; the arrow keys move within it. */
export function MessageList<K extends string | number>({ rows, selected, onSelect }: MessageListProps<K>) {
  const stop = rows.find((row) => row.key === selected) ?? rows[0];
  function move(event: KeyboardEvent) {
    const item = (event.target as HTMLElement).closest("li");
    const sibling = { ArrowUp: item?.previousElementSibling, ArrowDown: item?.nextElementSibling }[event.key];
    const button = sibling?.querySelector("button");
    if (!button) return;
    event.preventDefault();
    button.focus();
    button.click();
  }
  return (
    <ol class="message-list" onKeyDown={move}>
      {rows.map((row) => (
        <li key={row.key}>
          <button
            aria-current={row.key === selected}
            tabIndex={row === stop ? 0 : -1}
            onClick={() => onSelect(row)}
          >
            <Text value={row.message.topic} />
            <small>{row.label}</small>
            <small>
              <Preview message={row.message} />
            </small>
            <small>{bytes(row.message.payload_bytes)}</small>
          </button>
        </li>
      ))}
    </ol>
  );
}

const states = {
  waiting: "Waiting",
  "in-flight": "In flight",
  released: "Released",
  "set-aside": "Set aside",
};
const stateTones = {
  waiting: "neutral",
  "in-flight": "info",
  released: "info",
  "set-aside": "warn",
} as const;

interface MessageDetailProps {
  message: Message;
  /** It is a copy from the tail, whose QoS and age say nothing. */
  live?: boolean;
  /** What can be done to it. */
  action?: ComponentChildren;
}

export function MessageDetail({ message, live, action }: MessageDetailProps) {
  const { topic, qos, retain, state, packet_id, age_seconds, properties: p, problem } = message;
  const { position, tries, dead_letter: dead } = message;
  const text = (value?: string) => value !== undefined && <Text value={value} />;
  const correlation =
    p.correlation_data_encoding === "base64"
      ? asHex(decode(p.correlation_data ?? "", "base64"))
      : p.correlation_data;
  return (
    <div class="message">
      {position !== undefined && (
        <div class="row">
          <strong>Position {position}</strong>
          {action}
        </div>
      )}
      <dl class="facts">
        <Fact label="Topic">{text(topic)}</Fact>
        <Fact label="Delivery">
          {!live && (
            <span class="row">
              <Badge>QoS {qos}</Badge>
              {retain && <Badge tone="accent">Retained</Badge>}
              {state && <Badge tone={stateTones[state]}>{states[state]}</Badge>}
            </span>
          )}
        </Fact>
        <Fact label="Reason">{dead && <code>{dead.reason}</code>}</Fact>
        <Fact label="Detail">{dead?.detail && <Text lines value={dead.detail} />}</Fact>
        <Fact label="Set aside at">
          {dead && <time dateTime={dead.time}>{moment(new Date(dead.time))}</time>}
        </Fact>
        <Fact label="Tries">{(dead || tries) && count(tries ?? 0)}</Fact>
        <Fact label="Packet id">{packet_id}</Fact>
        <Fact label="Age">{!live && duration(age_seconds)}</Fact>
        <Fact label="Expires in">
          {p.message_expiry_interval !== undefined && duration(p.message_expiry_interval)}
        </Fact>
        <Fact label="Content type">{text(p.content_type)}</Fact>
        <Fact label="Response topic">{text(p.response_topic)}</Fact>
        <Fact label="Correlation data">{text(correlation)}</Fact>
        <Fact label="Subscription ids">{p.subscription_identifiers?.join(", ")}</Fact>
        {p.user_properties?.map(({ key, value }) => (
          <Fact label={text(key)}>{text(value)}</Fact>
        ))}
      </dl>
      {p.user_properties_truncated && <small>It has more user properties than are shown.</small>}
      {problem ? (
        <Notice tone="warn">
          <Said text={problem} />
        </Notice>
      ) : (
        <Payload message={message} />
      )}
    </div>
  );
}

const views = { text: "Text", json: "JSON", hex: "Hex" };

function Payload({ message }: { message: Message }) {
  const { payload, payload_encoding, payload_bytes, payload_truncated } = message;
  const { data, text, json } = useMemo(() => {
    const data = decode(payload, payload_encoding);
    const text = asText(data);
    return { data, text, json: payload_encoding === "text" ? asJSON(text) : undefined };
  }, [payload, payload_encoding]);
  const [chosen, choose] = useState<keyof typeof views>();
  const view = chosen ?? (payload_encoding === "base64" ? "hex" : json ? "json" : "text");
  return (
    <>
      <div class="row">
        <Segments label="Show the payload as" options={views} value={view} onChange={choose} />
        <small>
          {payload_truncated && `The first ${bytes(data.length)} of `}
          {bytes(payload_bytes)}
        </small>
      </div>
      {view === "json" && !json && <small>This is not JSON, so it is shown as text.</small>}
      <pre class={`payload ${view}`} tabIndex={0} role="group" aria-label="Payload">
        {payload_bytes === 0 && <span class="muted">Empty</span>}
        {view === "hex" ? asHexDump(data, 8) : <Text lines value={(view === "json" && json) || text} />}
      </pre>
    </>
  );
}
