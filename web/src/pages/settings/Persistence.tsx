import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { submit } from "../../api/http";
import { useReadOnly } from "../../api/session";
import { useRecentStatus, useStatus } from "../../api/status";
import type { Answer, Setting } from "../../api/types";
import { useAction } from "../../lib/action";
import { Segments, verbatim } from "../../ui/controls";
import { Card } from "../../ui/layout";
import { Failure, Notice, Said } from "../../ui/states";
import { Text } from "../../ui/Text";
import type { Draft } from "./draft";
import { Editor, Provenance } from "./Editor";

interface Props {
  setting: Setting;
  draft: Draft;
}

/** A control is given its neighbours too, as the mode and Redis depend on each other. */
interface ControlProps extends Props {
  find: (key: string) => Setting | undefined;
}

const controls = {
  "persistence.enabled": Enabled,
  "persistence.mode": Mode,
  "persistence.max_queued_writes": WriteWindow,
  "persistence.redis_uri": Redis,
};

export function Persistence() {
  return (
    <Editor>
      {(settings, draft) => (
        <Card flush>
          {Object.entries(controls).map(([key, Control]) => {
            const find = (key: string) => settings.find((setting) => setting.key === key);
            const setting = find(key);
            return setting && <Control setting={setting} draft={draft} find={find} />;
          })}
        </Card>
      )}
    </Editor>
  );
}

function Part({
  title,
  about,
  setting,
  draft,
  children,
}: Props & { title: string; about: string; children: ComponentChildren }) {
  return (
    <fieldset class="part stack tight" aria-label={title}>
      <div class="row spread">
        <h2>{title}</h2>
        <code class="muted">{setting.key}</code>
      </div>
      <p class="muted">{about}</p>
      {children}
      <Provenance setting={setting} draft={draft} />
    </fieldset>
  );
}

function Enabled({ setting, draft }: Props) {
  return (
    <Part
      title="Persistence"
      about="Whether sessions, their queues and retained messages outlive the process."
      setting={setting}
      draft={draft}
    >
      <Segments
        label="Persistence"
        options={{ true: "On", false: "Off" } as Record<string, string>}
        value={draft.value(setting)}
        disabled={draft.locked(setting)}
        onChange={(value) => draft.set(setting, value)}
      />
    </Part>
  );
}

const diskModes = {
  "": ["Default", "On a disk, the same as super-durable."],
  "super-durable": ["Super-durable", "Once it is synced, so a power cut loses nothing."],
  durable: ["Durable", "QoS 1 once it is written, and synced within a second. QoS 2 waits for its sync."],
};

const redisModes = {
  "": ["Default", "Whichever of the next two Redis is set up for."],
  "super-durable": ["Super-durable", "Once Redis has synced it. Needs appendfsync always."],
  durable: ["Durable", "Once Redis has it. Needs appendfsync everysec or always."],
  "best-effort": ["Best effort", "Once Redis has it, even a Redis that keeps nothing."],
};

function Mode({ setting, draft, find }: ControlProps) {
  const status = useStatus().data;
  const about = status?.cluster
    ? "It makes no difference in a cluster, which syncs every message before it is acknowledged."
    : "When a message is acknowledged.";
  const uri = find("persistence.redis_uri");
  const onRedis = uri && (uri.key in draft.changes ? draft.value(uri) !== "" : uri.set);
  const modes = onRedis ? redisModes : diskModes;
  return (
    <Part title="Mode" about={about} setting={setting} draft={draft}>
      <div class="pairs">
        {Object.entries(modes).map(([mode, [name, meaning]]) => (
          <label class="option">
            <input
              type="radio"
              name={setting.key}
              checked={draft.value(setting) === mode}
              disabled={draft.locked(setting)}
              onChange={() => draft.set(setting, mode)}
            />
            <strong>{name}</strong>
            <small>{meaning}</small>
          </label>
        ))}
      </div>
      {status && status.persistence !== "off" && <small>In force now: {status.persistence}</small>}
    </Part>
  );
}

function WriteWindow({ setting, draft }: Props) {
  const about =
    "How many messages may be acknowledged before they are stored. More is faster, and is how many a crash can lose. With 0, none.";
  return (
    <Part title="Write window" about={about} setting={setting} draft={draft}>
      <div class="inline narrow">
        <input
          {...verbatim}
          name={setting.key}
          aria-label="Write window"
          inputMode="numeric"
          value={draft.value(setting)}
          disabled={draft.locked(setting)}
          onInput={(event) => draft.set(setting, event.currentTarget.value)}
        />
        messages
      </div>
    </Part>
  );
}

type RedisTest = Answer<"post", "/settings/redis-test">;

function toneOf({ ok, durability }: RedisTest) {
  if (!ok) return "bad";
  return durability === "always" || durability === "everysec" ? "good" : "warn";
}

function Redis({ setting, draft, find }: ControlProps) {
  const readOnly = useReadOnly();
  const server = useRecentStatus()?.redis?.server;
  const uri = draft.value(setting);
  const leaving = draft.changes[setting.key] === "";
  const modeSetting = find("persistence.mode");
  const mode = modeSetting && draft.value(modeSetting);
  const [tested, setTested] = useState<{ uri: string; mode?: string; result?: RedisTest }>();
  const test = useAction(async () => {
    setTested({ uri, mode });
    const result = await submit("post", "/settings/redis-test", uri ? { uri, mode } : { mode });
    setTested({ uri, mode, result });
  });
  const current = tested?.uri === uri && tested.mode === mode ? tested : undefined;
  const about =
    "Stores in Redis or Valkey in place of the data directory. The address may hold a password, so once saved it is never shown.";
  return (
    <Part title="Redis" about={about} setting={setting} draft={draft}>
      <div class="row address">
        <input
          {...verbatim}
          class={/@|password/i.test(uri) ? "mono secret" : "mono"}
          name={setting.key}
          aria-label="Redis address"
          placeholder={
            setting.set && !leaving ? "An address is saved; type to replace it" : "redis://localhost:6379"
          }
          value={uri}
          disabled={draft.locked(setting)}
          onInput={(event) => draft.set(setting, event.currentTarget.value || undefined)}
        />
        <button class="button" disabled={readOnly || !(uri || setting.set)} onClick={test.run}>
          {test.busy ? "Testing…" : "Test the connection"}
        </button>
      </div>
      {current && <Failure error={test.error} />}
      {current?.result && (
        <Notice tone={toneOf(current.result)}>
          <Said text={current.result.message} />
        </Notice>
      )}
      {server && (
        <small>
          In use now: <Text value={server} />
        </small>
      )}
      {setting.set && (
        <label class="check">
          <input
            type="checkbox"
            checked={leaving}
            disabled={draft.locked(setting)}
            onChange={() => draft.set(setting, leaving ? undefined : "")}
          />
          Stop using Redis, and store in the data directory
        </label>
      )}
    </Part>
  );
}
