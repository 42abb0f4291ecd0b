import { get } from "../api/http";
import type { Bridge } from "../api/types";
import { bytes, capitalised, count, duration, plural } from "../lib/format";
import { usePoll } from "../lib/poll";
import { href } from "../lib/route";
import { Badge, Fact, type Tone } from "../ui/figures";
import { Card, PageHeader } from "../ui/layout";
import { Empty, Loaded, Notice, Said } from "../ui/states";
import { Table } from "../ui/Table";
import { Text } from "../ui/Text";

const example = `bridges:
  - name: hq
    url: mqtts://mqtt.example.com
    topics:
      - {filter: "sensors/#"}`;

export function Bridges() {
  return (
    <>
      <PageHeader
        title="Bridges"
        about="Connections to other brokers. While one is down, its messages wait here."
      />
      <Loaded from={usePoll((signal) => get("/bridges", {}, signal), [])}>
        {({ items: bridges }) =>
          bridges.length > 0 ? (
            <div class="columns wide">
              {bridges.map((bridge) => (
                <BridgeCard key={bridge.name} bridge={bridge} />
              ))}
            </div>
          ) : (
            <Card flush>
              <Empty icon="bridge" title="No bridges" example={example}>
                To carry topics to or from another broker, add this to the settings file and send SIGHUP.
              </Empty>
            </Card>
          )
        }
      </Loaded>
    </>
  );
}

const tones: Record<string, Tone> = { up: "good", down: "bad", removed: "warn" };

const explanations: Record<string, string> = {
  standby: "No node that answered runs it.",
  removed: "It is no longer in the settings. Only its queue remains.",
};

function BridgeCard({ bridge }: { bridge: Bridge }) {
  const { name, url, state, state_seconds, node, queued_messages, queued_bytes, last_error } = bridge;
  const queue = href("/queue", { id: `$bridge/${name}` });
  const badge = (
    <Badge dot tone={tones[state]}>
      {capitalised(state)}
      {!explanations[state] && ` for ${duration(state_seconds)}`}
    </Badge>
  );
  return (
    <Card title={name} aside={badge} flush>
      <div class="body stack grow">
        <dl class="facts">
          <Fact label="Remote">{url && <Text value={url} />}</Fact>
          <Fact label="Runs on">{node}</Fact>
          <Fact label="Backlog">
            {queued_messages > 0 ? (
              <a href={queue}>
                {plural(queued_messages, "message")}, {bytes(queued_bytes)}
              </a>
            ) : (
              "None"
            )}
          </Fact>
          <Fact label="Dead letters">
            {bridge.dead_letters > 0 && (
              <a class="toned warn" href={queue}>
                {plural(bridge.dead_letters, "message")} set aside
              </a>
            )}
          </Fact>
          <Fact label="Connected">
            {bridge.connections > 0 ? plural(bridge.connections, "time") : "Never"}
          </Fact>
        </dl>
        {explanations[state] && <Notice tone="neutral">{explanations[state]}</Notice>}
        {last_error && (
          <Notice tone={state === "up" ? "neutral" : "warn"}>
            <strong>Last error, {duration(bridge.last_error_age_seconds ?? 0)} ago.</strong>{" "}
            <Said text={last_error} />
          </Notice>
        )}
      </div>
      <Table
        rows={[
          { direction: "Out", ...bridge.out },
          { direction: "In", ...bridge.in },
        ]}
        rowKey={(row) => row.direction}
        columns={[
          { title: "Messages", cell: (row) => row.direction },
          { title: "Forwarded", class: "number", cell: (row) => count(row.forwarded) },
          { title: "Refused", class: "number", cell: (row) => count(row.refused) },
          { title: "Lost at QoS 0", class: "number", cell: (row) => count(row.lost) },
        ]}
      />
    </Card>
  );
}
