import { get } from "../api/http";
import { bytes, count, plural } from "../lib/format";
import { usePoll } from "../lib/poll";
import { type Query, replace, type Route } from "../lib/route";
import {
  deadLetterCount,
  growth,
  oldest,
  Presence,
  QueueLink,
  searchable,
  timeToDrain,
} from "../parts/queue";
import { Pager, Search, Segments } from "../ui/controls";
import { Meter } from "../ui/figures";
import { Card, PageHeader } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/Table";

const pageSize = 50;
const orders = { deepest: "Deepest first", oldest: "Oldest first", dead_letters: "Dead letters" };

const example = `holdfast sub -i logger -c -q 1 -t demo -E
seq 1000 | holdfast pub -q 1 -t demo -l`;

export function Queues({ path, query }: Route) {
  const search = query.get("search") || undefined;
  const asked = query.get("order");
  const order = asked === "oldest" || asked === "dead_letters" ? asked : "deepest";
  const offset = Number(query.get("offset")) || 0;
  const params = { search: searchable(search), order, offset, limit: pageSize } as const;
  const queues = usePoll((signal) => get("/queues", params, signal), [params], { keep: true });
  const show = (change: Query) => replace(path, { search, order, ...change });
  return (
    <>
      <PageHeader title="Queues" about="What waits for each client, shared group and bridge." />
      <div class="toolbar">
        <Search
          label="Search queues"
          initial={search}
          onSearch={(text) => show({ search: text || undefined })}
        />
        <Segments label="Order" options={orders} value={order} onChange={(order) => show({ order })} />
      </div>
      <Loaded from={queues}>
        {({ items, next, total = 0 }) => {
          const deepest = Math.max(...items.map((queue) => queue.messages));
          const showDead = order === "dead_letters" || items.some((queue) => queue.dead_letters > 0);
          return (
            <Card flush>
              {items.length > 0 ? (
                <Table
                  rows={items}
                  rowKey={(queue) => queue.client_id}
                  columns={[
                    { title: "Queue", class: "fill", cell: (queue) => <QueueLink id={queue.client_id} /> },
                    {
                      title: "Subscriber",
                      class: "optional",
                      cell: (queue) => <Presence connected={queue.connected} />,
                    },
                    {
                      title: "Messages",
                      class: "number",
                      cell: ({ messages }) => (
                        <span class="gauge">
                          {count(messages)}
                          <span class="optional">
                            <Meter label="Against the deepest" value={messages} of={deepest} />
                          </span>
                        </span>
                      ),
                    },
                    showDead && { title: "Dead letters", class: "number", cell: deadLetterCount },
                    { title: "Size", class: "number optional", cell: (queue) => bytes(queue.bytes) },
                    { title: "Oldest", class: "number", cell: oldest },
                    { title: "Growth", class: showDead ? "number optional" : "number", cell: growth },
                    { title: "Time to drain", class: "number optional", cell: timeToDrain },
                  ]}
                />
              ) : search || offset > 0 ? (
                <Empty icon="search" title="No queue matches">
                  Try a shorter part of the client id.
                </Empty>
              ) : (
                <Empty icon="queue" title="No queues yet" example={example}>
                  Messages wait for a client that has a persistent session. To leave some waiting:
                </Empty>
              )}
              {(items.length > 0 || offset > 0) && (
                <Pager
                  summary={
                    (total > items.length && items.length > 0
                      ? `${count(offset + 1)} to ${count(offset + items.length)} of `
                      : "") + plural(total, "queue")
                  }
                  previous={offset > 0 ? () => show({ offset: Math.max(0, offset - pageSize) }) : undefined}
                  next={next ? () => show({ offset: offset + items.length }) : undefined}
                />
              )}
            </Card>
          );
        }}
      </Loaded>
    </>
  );
}
