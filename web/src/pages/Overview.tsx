import { useRef } from "preact/hooks";
import { get } from "../api/http";
import { useStatus } from "../api/status";
import type { Room, Sample, Status } from "../api/types";
import { byName, bytes, capitalised, count, duration, plural, rate } from "../lib/format";
import { usePoll } from "../lib/poll";
import { dropReasons } from "../lib/reasons";
import { href } from "../lib/route";
import { Faults } from "../parts/faults";
import { clusterTones, lossTones } from "../parts/health";
import { deadLetterCount, DeadLetterReasons, QueueLink } from "../parts/queue";
import { Losses, Scrubs } from "../parts/scrub";
import { Chart, type Series } from "../ui/Chart";
import { Badge, Meter, None, Stat, type Tone } from "../ui/figures";
import { Card, PageHeader } from "../ui/layout";
import { Empty, Loaded, Notice, Said } from "../ui/states";
import { Table } from "../ui/Table";

const historyMs = 10 * 60_000;

/** The broker's recent samples. Each poll asks only for those that are new. */
function useHistory(): Sample[] {
  const samples = useRef<Sample[]>([]);
  usePoll(async (signal) => {
    const { samples: fresh } = await get("/history", { after: samples.current.at(-1)?.time_ms }, signal);
    const newest = fresh.at(-1)?.time_ms;
    if (newest)
      samples.current = [...samples.current, ...fresh].filter(
        (sample) => sample.time_ms > newest - historyMs,
      );
    return samples.current;
  }, []);
  return samples.current;
}

const sum = (byReason: Record<string, number>) => Object.values(byReason).reduce((a, b) => a + b, 0);

export function Overview() {
  const status = useStatus();
  const samples = useHistory();
  const { cluster, uptime_seconds } = status.data ?? {};
  const about = cluster
    ? `The whole cluster, as ${cluster.node} sees it.`
    : uptime_seconds === undefined
      ? "\u00a0"
      : `Up for ${duration(uptime_seconds)}.`;
  return (
    <>
      <PageHeader title="Overview" about={about}>
        {cluster && (
          <a href={href("/cluster")}>
            <Badge dot tone={clusterTones[cluster.state]}>
              {capitalised(cluster.state)}, {cluster.members_up} of {plural(cluster.members, "node")} up
            </Badge>
          </a>
        )}
      </PageHeader>
      <Loaded from={status}>
        {(status) => (
          <>
            <Notices status={status} />
            <Figures status={status} latest={samples.at(-1)} />
            <Losses status={status} />
            {status.dead_letters > 0 && <DeadLetters />}
            <Trends samples={samples} />
            <div class="split">
              <DeepestQueues status={status} />
              <Drops status={status} latest={samples.at(-1)} />
            </div>
            <Rooms status={status} />
            <Scrubs status={status} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Notices({ status }: { status: Status }) {
  const { crash_loss, accepting_writes, faults, warnings, dead_letters, cluster } = status;
  // Green would read as "all is well".
  const troubled =
    dead_letters > 0 ||
    faults.length > 0 ||
    warnings.length > 0 ||
    !accepting_writes ||
    (cluster && cluster.state !== "healthy");
  const lossTone = troubled && crash_loss.level === "none" ? "neutral" : lossTones[crash_loss.level];
  return (
    <div class="stack tight">
      {!accepting_writes && (
        <Notice tone="bad">
          <strong>The broker cannot store messages now.</strong> Publishers wait until it can.
        </Notice>
      )}
      <Faults faults={faults} />
      {warnings.map((warning) => (
        <Notice tone="warn">
          <Said text={warning} />
        </Notice>
      ))}
      <Notice tone={lossTone} icon="shield">
        <Said text={crash_loss.sentence} />
      </Notice>
    </div>
  );
}

function Figures({ status, latest }: { status: Status; latest?: Sample }) {
  const flow = (label: string, messages?: number, size = 0) =>
    messages === undefined ? (
      <Stat label={label} value={<None />} note="Not measured yet" />
    ) : (
      <Stat label={label} value={rate(messages)} note={`${bytes(size)}/s`} />
    );
  return (
    <dl class="stats six">
      {flow("Messages in", latest?.received_per_second, latest?.received_bytes_per_second)}
      {flow("Messages out", latest?.sent_per_second, latest?.sent_bytes_per_second)}
      <Stat
        label="Connections"
        value={count(status.connections)}
        note={plural(status.sessions, "stored session")}
      />
      <Stat
        label="Backlog"
        value={count(status.queued_messages)}
        note={
          status.dead_letters > 0 ? (
            <span class="toned warn">And {plural(status.dead_letters, "dead letter")}</span>
          ) : (
            "Waiting or in flight"
          )
        }
      />
      <Stat label="Retained" value={count(status.retained_messages)} note="Topics with a message" />
      <Stat
        label="Dropped"
        value={count(sum(status.dropped))}
        note="Since the start"
        tone={latest && sum(latest.dropped_per_second) > 0 ? "warn" : undefined}
      />
    </dl>
  );
}

/** Samples that are further apart than this are not joined. */
const gapMs = 10_000;

function Trends({ samples }: { samples: Sample[] }) {
  const points = samples.flatMap((sample, i): { time: number; sample?: Sample }[] => {
    const point = { time: sample.time_ms / 1000, sample };
    return sample.time_ms - (samples[i - 1] ?? sample).time_ms > gapMs
      ? [{ time: point.time - 1 }, point]
      : [point];
  });
  const times = points.map(({ time }) => time);
  const line = (label: string, tone: Tone, value: (sample: Sample) => number): Series => ({
    label,
    tone,
    values: points.map(({ sample }) => (sample ? value(sample) : null)),
  });
  const flow = [
    line("In", "accent", (s) => s.received_per_second),
    line("Out", "info", (s) => s.sent_per_second),
    line("Dropped", "warn", (s) => sum(s.dropped_per_second)),
  ];
  return (
    <div class="trends">
      <Chart title="Messages" times={times} format={rate} series={flow} />
      <Chart
        title="Backlog"
        times={times}
        format={count}
        series={[line("Queued", "accent", (s) => s.queued_messages)]}
      />
      <Chart
        title="Connections"
        times={times}
        format={count}
        series={[line("Open", "info", (s) => s.connections)]}
      />
    </div>
  );
}

function DeadLetters() {
  const order = "dead_letters";
  const queues = usePoll((signal) => get("/queues", { order, limit: 5 }, signal), []);
  return (
    <Card title="Dead letters" aside={<a href={href("/queues", { order })}>All queues</a>} flush>
      <Loaded from={queues}>
        {({ items }) => (
          <Table
            rows={items.filter((queue) => queue.dead_letters > 0)}
            rowKey={(queue) => queue.client_id}
            columns={[
              {
                title: "Queue, and why",
                class: "fill wrap",
                cell: (queue) => (
                  <div class="stack tight">
                    <QueueLink id={queue.client_id} />
                    <DeadLetterReasons queue={queue} />
                  </div>
                ),
              },
              { title: "Undelivered", class: "number", cell: deadLetterCount },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function DeepestQueues({ status }: { status: Status }) {
  const queues = status.largest_queues.filter((queue) => queue.messages > 0);
  return (
    <Card title="Who is behind" aside={<a href={href("/queues")}>All queues</a>} flush>
      {queues.length === 0 ? (
        <Empty
          icon={status.dead_letters > 0 ? "queue" : "check"}
          title={status.dead_letters > 0 ? "Only dead letters wait" : "Nobody is behind"}
        >
          Messages that wait for a subscriber appear here.
        </Empty>
      ) : (
        <Table
          rows={queues}
          rowKey={(queue) => queue.client_id}
          columns={[
            { title: "Queue", class: "fill", cell: (queue) => <QueueLink id={queue.client_id} /> },
            { title: "Messages", class: "number", cell: (queue) => count(queue.messages) },
            { title: "Oldest", class: "number", cell: (queue) => duration(queue.oldest_age_seconds) },
          ]}
        />
      )}
    </Card>
  );
}

function Drops({ status, latest }: { status: Status; latest?: Sample }) {
  const drops = Object.entries(status.dropped)
    .filter(([, total]) => total > 0)
    .sort((a, b) => b[1] - a[1]);
  return (
    <Card title="What was dropped, and why" flush>
      {drops.length === 0 ? (
        <Empty icon="check" title="Nothing was dropped">
          Each message that is dropped is counted here, by its reason.
        </Empty>
      ) : (
        <Table
          rows={drops}
          rowKey={([reason]) => reason}
          columns={[
            {
              title: "Reason",
              class: "fill wrap",
              cell: ([reason]) => (
                <>
                  <code>{reason}</code>
                  <small class="line">{dropReasons[reason]}</small>
                </>
              ),
            },
            {
              title: "Now",
              class: "number",
              cell: ([reason]) => rate(latest?.dropped_per_second[reason] ?? 0),
            },
            { title: "In all", class: "number", cell: ([, total]) => count(total) },
          ]}
        />
      )}
    </Card>
  );
}

function Rooms({ status }: { status: Status }) {
  const { nodes, redis, store, disk_buffer, memory } = status;
  const stores: [string, Room | null][] =
    nodes.length > 0
      ? byName(nodes).map((node) => [`Disk of ${node.name}`, node.store])
      : [[redis ? "Redis" : "Disk", store]];
  const here = status.cluster ? ` of ${status.cluster.node}` : "";
  const rooms: typeof stores = [...stores, [`Disk buffer${here}`, disk_buffer], [`Memory${here}`, memory]];
  const state = redis && (
    <Badge dot tone={redis.available ? "good" : "bad"}>
      Redis is {redis.available ? "available" : "unavailable"}
    </Badge>
  );
  return (
    <Card title="Room for queues" aside={state}>
      <div class="columns rooms">
        {rooms.map(([name, room]) => room && <RoomGauge name={name} room={room} />)}
      </div>
    </Card>
  );
}

function RoomGauge({ name, room }: { name: string; room: Room }) {
  const { used_bytes, capacity_bytes, full, seconds_until_full } = room;
  const tone = full ? "bad" : used_bytes > 0.8 * capacity_bytes ? "warn" : "accent";
  const outlook = full
    ? "Full"
    : seconds_until_full === null
      ? ""
      : `Full in ${duration(seconds_until_full)} at this rate`;
  return (
    <div class="stack tight">
      <div class="row spread">
        <strong>{name}</strong>
        <span class="muted">
          {bytes(used_bytes)} of {bytes(capacity_bytes)}
        </span>
      </div>
      <Meter label={name} value={used_bytes} of={capacity_bytes} tone={tone} />
      {outlook && <small>{outlook}</small>}
    </div>
  );
}
