import { useState } from "preact/hooks";
import { get, hasCode, send } from "../api/http";
import type { ClientDetail, ClientEvent } from "../api/types";
import { duration, moment, plural } from "../lib/format";
import { usePoll } from "../lib/poll";
import { disconnectReasons, dropReasons } from "../lib/reasons";
import { replace, type Route } from "../lib/route";
import { Change } from "../parts/change";
import { Found, Presence, QueueFigures } from "../parts/queue";
import { QueueBrowser } from "../parts/QueueBrowser";
import { Pager } from "../ui/controls";
import { Fact, None, type Tone } from "../ui/figures";
import { Card, PageHeader } from "../ui/layout";
import { Empty } from "../ui/states";
import { Table } from "../ui/Table";
import { Text } from "../ui/Text";

export function Client({ query }: Route) {
  const client_id = query.get("id") ?? "";
  const client = usePoll((signal) => get("/client", { client_id }, signal), [client_id]);
  const found = hasCode(client.error, "not_found") ? undefined : client.data;
  return (
    <>
      <PageHeader
        title="Clients"
        back="/clients"
        subject={client_id}
        about={found && <Presence connected={found.connected} />}
      >
        {found && <Actions client={found} />}
      </PageHeader>
      <Found from={client} noun="client">
        {(client) => (
          <>
            <QueueFigures queue={client} />
            <QueueBrowser queue={client} />
            <div class="split">
              <div class="stack">
                <Session client={client} />
                <Subscriptions client={client} />
              </div>
              <History events={client.events} />
            </div>
          </>
        )}
      </Found>
    </>
  );
}

function Actions({
  client: { client_id, connected, persistent, messages, dead_letters, subscription_count },
}: {
  client: ClientDetail;
}) {
  async function disconnect() {
    await send("post", "/client/disconnect", { client_id });
    if (!persistent) replace("/clients");
    return "The client was disconnected";
  }
  async function remove() {
    await send("delete", "/client", { client_id });
    replace("/clients");
    return "The client was deleted";
  }
  return (
    <div class="row">
      <Change
        label="Disconnect"
        icon="close"
        title="Disconnect this client?"
        subject={client_id}
        disabled={!connected}
        act={disconnect}
      >
        {persistent
          ? "Its session and its queue are kept."
          : "It has a clean session, which ends with the connection."}{" "}
        Nothing stops it from connecting again.
      </Change>
      <Change danger label="Delete" icon="trash" title="Delete this client?" subject={client_id} act={remove}>
        Its session ends for good, with {plural(subscription_count, "subscription")},{" "}
        {plural(messages, "queued message")} and {plural(dead_letters, "dead letter")}.
        {connected && " It is disconnected."}
      </Change>
    </div>
  );
}

function Session({ client }: { client: ClientDetail }) {
  const {
    connected,
    user,
    remote,
    will_topic,
    keep_alive_seconds: keepAlive,
    expires_in_seconds: expiry,
  } = client;
  return (
    <Card title="Session">
      <dl class="facts">
        <Fact label="Kind">{client.persistent ? "Persistent" : "Clean: it ends with the connection"}</Fact>
        <Fact label="Expires">{!connected && (expiry === null ? "Never" : `In ${duration(expiry)}`)}</Fact>
        <Fact label="User">
          {user && (
            <>
              <Text value={user} /> {!client.authenticated && <small>not proved</small>}
            </>
          )}
        </Fact>
        <Fact label="Address">{remote && <Text value={remote} />}</Fact>
        <Fact label="Protocol">{client.protocol}</Fact>
        <Fact label="Keep-alive">{connected && (keepAlive > 0 ? duration(keepAlive) : "None")}</Fact>
        <Fact label="Served by">{client.node}</Fact>
        <Fact label="Will">{will_topic && <Text value={will_topic} />}</Fact>
        <Fact label="When its queue is full">{client.when_full && <code>{client.when_full}</code>}</Fact>
      </dl>
    </Card>
  );
}

const subscriptionsShown = 20;

function Subscriptions({ client: { subscriptions } }: { client: ClientDetail }) {
  const [wanted, setStart] = useState(0);
  const start = wanted < subscriptions.length ? wanted : 0;
  const end = Math.min(start + subscriptionsShown, subscriptions.length);
  return (
    <Card title="Subscriptions" flush>
      {subscriptions.length === 0 ? (
        <Empty icon="topic" title="No subscriptions">
          It receives nothing until it subscribes.
        </Empty>
      ) : (
        <Table
          rows={subscriptions.slice(start, end)}
          rowKey={({ filter }) => filter}
          columns={[
            { title: "Filter", class: "fill whole", cell: ({ filter }) => <Text value={filter} /> },
            { title: "QoS", class: "number", cell: ({ qos }) => qos },
            {
              title: "Options",
              cell: ({ no_local, retain_as_published, id }) =>
                [no_local && "no local", retain_as_published && "retain as published", id && `id ${id}`]
                  .filter(Boolean)
                  .join(", ") || <None />,
            },
          ]}
        />
      )}
      {subscriptions.length > subscriptionsShown && (
        <Pager
          summary={`${start + 1} to ${end} of ${subscriptions.length}`}
          previous={start > 0 ? () => setStart(start - subscriptionsShown) : undefined}
          next={end < subscriptions.length ? () => setStart(end) : undefined}
        />
      )}
    </Card>
  );
}

function describe({ kind, reason = "", count = 0, remote, node }: ClientEvent): [Tone, string, string] {
  switch (kind) {
    case "connected":
      return [
        "good",
        "Connected",
        [remote && `From ${remote}`, node && `on ${node}`].filter(Boolean).join(" "),
      ];
    case "disconnected":
      return [reason === "normal" ? "neutral" : "warn", "Disconnected", disconnectReasons[reason] ?? reason];
    case "dropped":
      return ["bad", `${plural(count, "message")} dropped`, dropReasons[reason] ?? reason];
  }
}

function History({ events }: { events: ClientEvent[] }) {
  return (
    <Card
      title="History"
      aside={events.length > 1 && <small>Newest first</small>}
      flush={events.length === 0}
    >
      {events.length === 0 ? (
        <Empty icon="pulse" title="No events">
          The latest connections, disconnections and drops of a session appear here.
        </Empty>
      ) : (
        <ol class="history">
          {events.toReversed().map((event) => {
            const [tone, what, why] = describe(event);
            return (
              <li class={tone}>
                <div class="row spread">
                  <strong>{what}</strong>
                  <small>
                    <time dateTime={event.time}>{moment(new Date(event.time))}</time>
                  </small>
                </div>
                <div class="muted">
                  <Text lines value={event.detail ? `${why}: ${event.detail}` : why} />
                </div>
              </li>
            );
          })}
        </ol>
      )}
    </Card>
  );
}
