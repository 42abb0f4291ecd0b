// What the two pages of settings share: controls on one side, and on the other what the
// changes would mean, with the button that saves them.

import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { get, hasCode, submit } from "../../api/http";
import { useReadOnly } from "../../api/session";
import type { Setting, Settings } from "../../api/types";
import { useAction } from "../../lib/action";
import { refresh, usePoll } from "../../lib/poll";
import { useSettled } from "../../lib/settled";
import { readOnlyHint } from "../../parts/change";
import { lossTones } from "../../parts/health";
import { Badge } from "../../ui/figures";
import { Icon } from "../../ui/Icon";
import { Card, PageHeader, Tabs } from "../../ui/layout";
import { Failure, Loaded, Notice, Said } from "../../ui/states";
import { toast } from "../../ui/toast";
import { type Changes, type Draft, useDraft } from "./draft";

const tabs = { "/settings": "Persistence", "/settings/all": "All settings" };

export function Editor({ children }: { children: (settings: Setting[], draft: Draft) => ComponentChildren }) {
  const settings = usePoll((signal) => get("/settings", {}, signal), [], { intervalMs: 5000 });
  const draft = useDraft();
  const node = settings.data?.node;
  return (
    <>
      <PageHeader
        title="Settings"
        about={
          node
            ? `Those of ${node} alone: make the same change on each node.`
            : "What is saved here survives a restart."
        }
      />
      <Tabs tabs={tabs} />
      <Loaded from={settings}>
        {(settings) => (
          <>
            <Pending settings={settings.items} />
            <div class="editor">
              <div class="stack">{children(settings.items, draft)}</div>
              <Review settings={settings} draft={draft} />
            </div>
          </>
        )}
      </Loaded>
    </>
  );
}

function Pending({ settings }: { settings: Setting[] }) {
  const keys = settings.filter(({ pending }) => pending).map(({ key }) => key);
  return keys.length === 0 ? null : (
    <Notice tone="warn">
      <strong>Restart the broker</strong> to apply <code>{keys.join(", ")}</code>. Until then it runs as
      before.
    </Notice>
  );
}

function Review({ settings, draft }: { settings: Settings; draft: Draft }) {
  const readOnly = useReadOnly();
  const dirty = Object.keys(draft.changes).length > 0;
  const changes = useSettled(draft.changes);
  const { data, error } = usePoll(
    async (signal) => {
      if (Object.keys(changes).length === 0) return { changes };
      // A refusal is an answer too, and asking again would not change it.
      return submit("post", "/settings/preview", { changes }, signal).then(
        (preview) => ({ changes, preview }),
        (error: Error) => (hasCode(error, "invalid") ? { changes, error } : Promise.reject(error)),
      );
    },
    [changes],
    { once: true, keep: true },
  );
  const checked = JSON.stringify(data?.changes) === JSON.stringify(draft.changes);
  const preview = dirty && data && "preview" in data ? data.preview : undefined;
  const refusal = dirty && data && "error" in data ? data.error : error;

  // Consent holds only for the warning that was read.
  const [accepted, accept] = useState("");
  // Saving can find more than the preview did: it asks Redis, and counts again.
  const [found, setFound] = useState<{ changes: Changes; warning: string }>();
  const stranding = found?.changes === draft.changes ? found.warning : (preview?.stranding ?? "");
  const consents = stranding !== "" && accepted === stranding;

  const save = useAction(async () => {
    try {
      await submit("patch", "/settings", { changes: draft.changes, accept_stranding: consents });
      toast(
        "good",
        preview?.after_restart.length ? "Saved. Restart the broker to apply it" : "Saved, and in effect",
      );
      draft.discard();
      accept("");
    } catch (error) {
      if (!hasCode(error as Error, "would_strand")) throw error;
      setFound({ changes: draft.changes, warning: (error as Error).message });
    } finally {
      refresh();
    }
  });

  const panel = useRef<HTMLDivElement>(null);
  const loss = preview?.crash_loss ?? settings.crash_loss;
  return (
    <>
      {dirty && (
        <button class="button primary shortcut" onClick={() => panel.current?.focus()}>
          Review the changes
        </button>
      )}
      <div class="review" ref={panel} tabIndex={-1}>
        <Card title={dirty ? "What this would mean" : "What these settings can lose"}>
          {stranding && (
            <Notice tone="warn">
              <div class="stack tight">
                <Said text={stranding} />
                <label class="check">
                  <input
                    type="checkbox"
                    checked={consents}
                    onChange={() => accept(consents ? "" : stranding)}
                  />
                  <strong>
                    {relocates(draft.changes) ? "Leave that data behind" : "Let them be deleted"}
                  </strong>
                </label>
              </div>
            </Notice>
          )}
          {refusal ? (
            <Failure error={refusal} />
          ) : stranding && loss.level === "none" ? (
            // Beside a loss, a green notice would read as "this is safe".
            <p class="muted">
              From then on: <Said text={loss.sentence} />
            </p>
          ) : (
            <Notice tone={lossTones[loss.level]} icon="shield">
              <Said text={loss.sentence} />
            </Notice>
          )}
          {preview?.moving && !stranding && (
            <p>
              <Said text={preview.moving} />
            </p>
          )}
          <Keys title="Applies at once" keys={preview?.at_once} />
          <Keys title="Applies after a restart" keys={preview?.after_restart} />
          {dirty && !refusal && <Failure error={save.error} />}
          <div class="row">
            <button
              class="button primary"
              disabled={!preview || !checked || save.busy || (stranding !== "" && !consents)}
              onClick={save.run}
            >
              Save
            </button>
            <button class="button" disabled={!dirty} onClick={draft.discard}>
              Discard
            </button>
            {!dirty && <small>{readOnly ? `${readOnlyHint}.` : "Nothing is changed yet."}</small>}
          </div>
        </Card>
      </div>
    </>
  );
}

const relocates = (changes: Changes) =>
  "persistence.redis_uri" in changes || changes["persistence.enabled"] === "false";

function Keys({ title, keys = [] }: { title: string; keys?: string[] }) {
  return keys.length === 0 ? null : (
    <div>
      <h3>{title}</h3>
      <ul>
        {keys.map((key) => (
          <li>
            <code>{key}</code>
          </li>
        ))}
      </ul>
    </div>
  );
}

const sources = {
  default: "Default",
  file: "From the file",
  api: "Saved here",
  environment: "From the environment",
  flag: "From a flag",
  program: "From the program",
};

/** Where a setting's value comes from, and when a change would take effect. */
export function Provenance({ setting, draft }: { setting: Setting; draft: Draft }) {
  const { key, source, applies, editable, locked, pending, running, secret } = setting;
  if (!editable) {
    return (
      <small class="provenance">
        <Icon name="lock" />
        <Said text={locked} />
      </small>
    );
  }
  const forgetting = draft.changes[key] === null;
  return (
    <small class="provenance">
      {key in draft.changes && <Badge tone="accent">{forgetting ? "Will be reset" : "Changed"}</Badge>}
      {pending && (
        <Badge tone="warn">
          {secret ? "Waits for a restart" : `Still ${running || "unset"} until a restart`}
        </Badge>
      )}
      <span>
        {sources[source]} · {applies === "at-once" ? "applies at once" : "needs a restart"}
      </span>
      {source === "api" && !forgetting && !draft.locked(setting) && (
        <button
          type="button"
          class="link"
          aria-label={`Reset ${key}`}
          title="Go back to the file’s value, or the default"
          onClick={() => draft.set(setting, null)}
        >
          Reset
        </button>
      )}
    </small>
  );
}
