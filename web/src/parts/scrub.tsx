// The slow reading of all that is stored, and what it has found.

import type { QueueLoss, Scrub, Status } from "../api/types";
import { byName, bytes, count, moment } from "../lib/format";
import { Badge, Meter } from "../ui/figures";
import { Card } from "../ui/layout";
import { Table } from "../ui/Table";
import { QueueLink } from "./queue";

/** That of a single broker, or of each node that answered. */
function scrubsOf({ nodes, scrub }: Status): { name: string; scrub: Scrub }[] {
  const all = nodes.length > 0 ? byName(nodes) : [{ name: "", scrub }];
  return all.flatMap(({ name, scrub }) => (scrub ? [{ name, scrub }] : []));
}

export function Scrubs({ status }: { status: Status }) {
  const scrubs = scrubsOf(status);
  return scrubs.length === 0 ? null : (
    <Card title="Scrub" aside={<small>Reads everything stored, to find damage early</small>}>
      <div class="columns rooms">
        {scrubs.map(({ name, scrub }) => (
          <Progress name={name ? `Disk of ${name}` : "Disk"} scrub={scrub} />
        ))}
      </div>
    </Card>
  );
}

function Progress({ name, scrub }: { name: string; scrub: Scrub }) {
  const { bytes_read, bytes_total, last_pass, damaged, mended, lost } = scrub;
  const reading = bytes_read < bytes_total;
  return (
    <div class="stack tight">
      <div class="row spread">
        <strong>{name}</strong>
        <span class="muted">
          {reading ? `${bytes(bytes_read)} of ${bytes(bytes_total)}` : "Between passes"}
        </span>
      </div>
      <Meter
        label={`Scrub: ${name}`}
        value={reading ? bytes_read / bytes_total : last_pass ? 1 : 0}
        of={1}
        tone={lost > 0 ? "bad" : damaged > 0 ? "warn" : "accent"}
      />
      <small>{last_pass ? `Last pass ended ${moment(new Date(last_pass))}` : "No pass has ended yet"}</small>
      <span class="row">
        {lost > 0 && <Badge tone="bad">{count(lost)} lost</Badge>}
        {damaged > 0 && <Badge tone="warn">{count(damaged)} damaged</Badge>}
        {mended > 0 && <Badge tone="info">{count(mended)} mended</Badge>}
        {lost + damaged + mended === 0 && <Badge>No damage found</Badge>}
      </span>
    </div>
  );
}

/** Each replica of a queue may name it, so the one that has found most is shown. */
function lossesOf(status: Status): QueueLoss[] {
  const all = scrubsOf(status).flatMap(({ scrub }) => scrub.losses);
  const byQueue = new Map(all.toSorted((a, b) => a.messages - b.messages).map((loss) => [loss.queue, loss]));
  return [...byQueue.values()].sort((a, b) => b.messages - a.messages);
}

export function Losses({ status }: { status: Status }) {
  const losses = lossesOf(status);
  const published = (time: string) => moment(new Date(time));
  return losses.length === 0 ? null : (
    <Card title="Lost messages" aside={<small>Each is shown in its place in its queue</small>} flush>
      <Table
        rows={losses}
        rowKey={(loss) => loss.queue}
        columns={[
          { title: "Queue", class: "fill", cell: (loss) => <QueueLink id={loss.queue} /> },
          { title: "Lost", class: "number", cell: (loss) => count(loss.messages) },
          { title: "First published", class: "number optional", cell: (loss) => published(loss.first) },
          { title: "Last published", class: "number optional", cell: (loss) => published(loss.last) },
        ]}
      />
    </Card>
  );
}
