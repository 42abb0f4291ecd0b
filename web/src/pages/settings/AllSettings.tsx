import type { Setting } from "../../api/types";
import { capitalised } from "../../lib/format";
import { href, replace, type Route } from "../../lib/route";
import { Search, verbatim } from "../../ui/controls";
import { Card } from "../../ui/layout";
import { Empty } from "../../ui/states";
import { Text } from "../../ui/Text";
import type { Draft } from "./draft";
import { Editor, Provenance } from "./Editor";

const groupOf = ({ key }: Setting) => (key.includes(".") ? key.slice(0, key.indexOf(".")) : "general");

export function AllSettings({ path, query }: Route) {
  const search = query.get("search") ?? "";
  return (
    <Editor>
      {(settings, draft) => {
        const shown = settings.filter(({ key }) => key.includes(search.trim().toLowerCase()));
        // What can be changed here comes first.
        const groups = [...new Set([...shown.filter(({ editable }) => editable), ...shown].map(groupOf))];
        return (
          <>
            <div class="toolbar">
              <Search
                label="Search settings"
                initial={search}
                onSearch={(text) => replace(path, { search: text || undefined })}
              />
            </div>
            {groups.map((group) => (
              <Card key={group} title={capitalised(group.replace("_", " "))} flush>
                {shown
                  .filter((setting) => groupOf(setting) === group)
                  .map((setting) => (
                    <div class="setting" key={setting.key}>
                      <div>
                        <code>{setting.key}</code>
                        <Provenance setting={setting} draft={draft} />
                      </div>
                      <Control setting={setting} draft={draft} />
                    </div>
                  ))}
              </Card>
            ))}
            {groups.length === 0 && (
              <Card flush>
                <Empty icon="search" title="No setting matches">
                  Try a shorter part of its key, such as <code>max</code>.
                </Empty>
              </Card>
            )}
          </>
        );
      }}
    </Editor>
  );
}

function Control({ setting, draft }: { setting: Setting; draft: Draft }) {
  const { key, kind, editable, secret, set, value, off } = setting;
  if (secret) {
    const state = set ? "Set, and never shown" : "Not set";
    return editable ? <a href={href("/settings")}>{state}</a> : <span class="muted">{state}</span>;
  }
  if (!editable) return value === "" ? <span class="muted">Not set</span> : <Text value={value} />;

  const shared = {
    name: key,
    "aria-label": key,
    value: draft.value(setting),
    disabled: draft.locked(setting),
    onInput: (event: Event) => draft.set(setting, (event.currentTarget as HTMLInputElement).value),
  };
  const choices = kind === "boolean" ? ["true", "false"] : setting.choices;
  if (kind === "boolean" || kind === "choice") {
    return (
      <select {...shared}>
        {setting.default === "" && <option value="">unset</option>}
        {choices.map((choice) => (
          <option>{choice}</option>
        ))}
      </select>
    );
  }
  const example = { size: "such as 512Mi", duration: "such as 30s or 7d" }[kind as string] ?? "a number";
  return <input {...shared} {...verbatim} placeholder={off ? `${example}, or ${off}` : example} />;
}
