import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { get, send } from "../api/http";
import type { Message, Queue } from "../api/types";
import { useAction } from "../lib/action";
import { bytes, clock, plural } from "../lib/format";
import { refresh, usePoll } from "../lib/poll";
import { Pager, submitting } from "../ui/controls";
import { Icon } from "../ui/Icon";
import { Card } from "../ui/layout";
import { Empty, Failure, Loaded } from "../ui/states";
import { Change, HarmlessChange } from "./change";
import { longestPayload, MessageDetail, MessageList } from "./messages";
import { DeadLetterReasons } from "./queue";

const pageSize = 25;

type ListPath = "/queue/messages" | "/queue/dead-letters";

/** Reads a queue and its dead letters without consuming them, and changes either. */
export function QueueBrowser({ queue }: { queue: Queue }) {
  return (
    <>
      {queue.dead_letters > 0 && <DeadLetters queue={queue} />}
      <Messages queue={queue} />
    </>
  );
}

/** A link with a ticket lets the browser stream a queue of any depth to disk. */
function useExport(path: "/queue/export/ticket" | "/queue/dead-letters/export/ticket", client_id: string) {
  return useAction(async () => {
    const { url } = await send("post", path, { client_id });
    const link = document.createElement("a");
    link.href = `.${url}`;
    link.download = "";
    link.click();
  });
}

const previewOf = (path: ListPath, client_id: string, from: number, limit: number, signal?: AbortSignal) =>
  get(path, { client_id, from, limit, max_payload: longestPayload }, signal);

const identity = (m?: Message) =>
  JSON.stringify([m?.topic, m?.payload_bytes, m?.payload, m?.dead_letter?.reason]);

/**
 * Moves a message of a page to or from the dead letters. The page may be minutes old, and
 * another message may have its position by now, so that is looked at first.
 */
async function moveOne(list: ListPath, client_id: string, message: Message) {
  const position = message.position ?? 0;
  const { items } = await previewOf(list, client_id, position, 1);
  const change = list === "/queue/messages" ? "/queue/set-aside" : "/queue/dead-letters/retry";
  const stillThere = identity(items[0]) === identity(message);
  if (!stillThere || (await send("post", change, { client_id, position })).count === 0)
    throw new Error(`That message has left position ${position}, so nothing was changed. Look again.`);
}

function Messages({ queue: { client_id, messages, dead_letters } }: { queue: Queue }) {
  const exporting = useExport("/queue/export/ticket", client_id);
  async function purge() {
    const { count } = await send("delete", "/queue/messages", { client_id });
    return `Purged ${plural(count, "message")}`;
  }
  async function setAside(message: Message) {
    await moveOne("/queue/messages", client_id, message);
    return "The message is now a dead letter";
  }
  const actions = (
    <div class="row">
      <button class="button small" disabled={messages === 0} onClick={exporting.run}>
        <Icon name="download" />
        Export
      </button>
      <Change
        small
        danger
        icon="trash"
        label="Purge"
        title="Purge this queue?"
        subject={client_id}
        disabled={messages === 0}
        act={purge}
      >
        It holds {plural(messages, "message")}. All but those in flight are dropped for good, with any that
        arrive before you confirm. Export them first to keep a copy.
        {dead_letters > 0 && " Its dead letters stay."}
      </Change>
    </div>
  );
  return (
    <Card title="Messages" aside={actions} flush>
      <Failure error={exporting.error} />
      {messages === 0 ? (
        <Empty icon="check" title="Nothing is waiting">
          Messages appear here while they wait to be sent or acknowledged. Reading them consumes nothing.
        </Empty>
      ) : (
        <Pages
          path="/queue/messages"
          client_id={client_id}
          length={messages}
          order="oldest first"
          action={(message) =>
            message.state !== "released" && (
              <HarmlessChange icon="aside" label="Set aside" act={() => setAside(message)} />
            )
          }
        />
      )}
    </Card>
  );
}

function DeadLetters({ queue }: { queue: Queue }) {
  const { client_id, dead_letters, dead_letter_bytes } = queue;
  const exporting = useExport("/queue/dead-letters/export/ticket", client_id);
  async function retryAll() {
    const { count } = await send("post", "/queue/dead-letters/retry", { client_id }, { patient: true });
    return `Retried ${plural(count, "dead letter")}`;
  }
  async function retry(message: Message) {
    await moveOne("/queue/dead-letters", client_id, message);
    return "The message is at the back of the queue";
  }
  async function purge() {
    const { count } = await send("delete", "/queue/dead-letters", { client_id });
    return `Purged ${plural(count, "dead letter")}`;
  }
  const actions = (
    <div class="row">
      <HarmlessChange icon="retry" label="Retry all" act={retryAll} />
      <button class="button small" onClick={exporting.run}>
        <Icon name="download" />
        Export
      </button>
      <Change
        small
        danger
        icon="trash"
        label="Purge"
        title="Purge these dead letters?"
        subject={client_id}
        act={purge}
      >
        It has {plural(dead_letters, "dead letter")}. They are dropped for good, undelivered, with any that
        are set aside before you confirm. Export them first to keep a copy.
      </Change>
    </div>
  );
  return (
    <Card title="Dead letters" aside={actions} flush>
      <div class="body stack tight">
        <Failure error={exporting.error} />
        <p class="muted">
          {plural(dead_letters, "message")} ({bytes(dead_letter_bytes)}) could not be delivered. A retry puts
          a message at the back of the queue.
        </p>
        <DeadLetterReasons queue={queue} />
      </div>
      <Pages
        path="/queue/dead-letters"
        client_id={client_id}
        length={dead_letters}
        order="by reason"
        action={(message) => (
          <HarmlessChange icon="retry" label="Retry this one" act={() => retry(message)} />
        )}
      />
    </Card>
  );
}

interface PagesProps {
  path: ListPath;
  client_id: string;
  length: number;
  /** In words. */
  order: string;
  /** What can be done to the message that is open. */
  action: (message: Message) => ComponentChildren;
}

function labelOf({ position, state, dead_letter }: Message) {
  const remark = dead_letter?.reason ?? (state === "waiting" ? undefined : "In flight");
  return `${remark ? `${remark} · ` : ""}#${position}`;
}

/** Positions are written as the commands take them: from 0, and with no commas. */
function Pages({ path, client_id, length, order, action }: PagesProps) {
  const [from, setFrom] = useState(0);
  const [selected, select] = useState(0);
  // Positions shift as a queue is consumed, so a page stays as it is while it is being read.
  const page = usePoll((signal) => previewOf(path, client_id, from, pageSize, signal), [client_id, from], {
    once: true,
    keep: true,
  });
  function goTo(position: number) {
    setFrom(Math.max(0, Math.min(position, length - 1)));
    refresh();
  }
  return (
    <Loaded from={page}>
      {({ items, next }) => {
        const rows = items.map((message) => ({
          key: message.position ?? 0,
          message,
          label: labelOf(message),
        }));
        const shown = rows.find(({ key }) => key === selected) ?? rows[0];
        const range = rows[0] ? `#${rows[0].key} to #${rows[0].key + rows.length - 1}, ${order}` : "None";
        return (
          <>
            {shown ? (
              <div class="browser">
                <MessageList rows={rows} selected={shown.key} onSelect={({ key }) => select(key)} />
                <MessageDetail message={shown.message} action={action(shown.message)} />
              </div>
            ) : (
              <Empty icon="check" title="These messages have left">
                Reload to see those that are here now.
              </Empty>
            )}
            <Pager
              summary={`${range}, as of ${clock(page.time ?? 0)}`}
              previous={from > 0 ? () => goTo(from - pageSize) : undefined}
              next={next ? () => goTo(from + rows.length) : undefined}
            >
              {length > pageSize && <Jump onJump={goTo} />}
              <button class="button small" onClick={() => goTo(shown ? from : 0)}>
                Reload
              </button>
            </Pager>
          </>
        );
      }}
    </Loaded>
  );
}

function Jump({ onJump }: { onJump: (position: number) => void }) {
  const [text, setText] = useState("");
  return (
    <form class="jump" onSubmit={submitting(() => onJump(Number(text)))}>
      <input
        name="position"
        inputMode="numeric"
        pattern="[0-9]+"
        required
        autocomplete="off"
        aria-label="Go to the message at this position, counted from 0"
        placeholder="Go to #"
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
    </form>
  );
}
