import { get, send } from "../api/http";
import { useStatus } from "../api/status";
import type { Cluster as View, Fault, Member, Shard, Status, Verdict } from "../api/types";
import { byName, bytes, capitalised, count, duration, plural } from "../lib/format";
import { usePoll } from "../lib/poll";
import { Change } from "../parts/change";
import { faultLine, Faults, faultTone } from "../parts/faults";
import { clusterTones } from "../parts/health";
import { Scrubs } from "../parts/scrub";
import { Badge, Meter, None, Stat, type Tone } from "../ui/figures";
import { Card, PageHeader } from "../ui/layout";
import { Empty, Loaded, Notice, Said } from "../ui/states";
import { Table } from "../ui/Table";
import { Text } from "../ui/Text";

type Brief = NonNullable<Status["cluster"]>;

const example = `cluster:
  node_name: n1
  address: 10.0.0.1:7883
  peers: [10.0.0.1:7883]
  secret: "the output of: openssl rand -hex 32"`;

export function Cluster() {
  const status = useStatus();
  const brief = status.data?.cluster;
  return (
    <>
      <PageHeader
        title="Cluster"
        about={brief ? `As ${brief.node} sees it.` : "Nodes, and where the data is."}
      />
      {brief ? (
        <>
          <Clustered brief={brief} nodes={status.data?.nodes ?? []} />
          {status.data && <Scrubs status={status.data} />}
        </>
      ) : (
        <Loaded from={status}>
          {() => (
            <Card flush>
              <Empty icon="cluster" title="This broker is not in a cluster" example={example}>
                Three or more nodes keep every acknowledged message when one dies. To grow this broker into a
                cluster, restart it with these settings, then let other nodes join it.
              </Empty>
            </Card>
          )}
        </Loaded>
      )}
    </>
  );
}

function Clustered({ brief, nodes }: { brief: Brief; nodes: Status["nodes"] }) {
  const cluster = usePoll((signal) => get("/cluster", {}, signal), []);
  return (
    <Loaded from={cluster}>
      {(view) => (
        <>
          <Summary brief={brief} view={view} />
          <Faults faults={view.faults} />
          <Problems view={view} />
          {!cluster.error && <SafeToStop view={view} />}
          {view.members.length > 0 && (
            <>
              <Members view={view} nodes={nodes} />
              <Placement view={view} />
            </>
          )}
        </>
      )}
    </Loaded>
  );
}

function Problems({ view }: { view: View }) {
  const shown = view.faults.map(faultLine);
  const problems = view.problems.filter((problem) => !shown.includes(problem));
  return problems.length === 0 ? null : (
    <Notice tone="warn">
      <ul class="problems">
        {problems.map((problem) => (
          <li>
            <Text lines value={problem} />
          </li>
        ))}
      </ul>
    </Notice>
  );
}

function Summary({ brief, view }: { brief: Brief; view: View }) {
  const { members, shards, replication } = view;
  const served = shards.filter((shard) => shard.server && !shard.stalled).length;
  const down = members.filter((member) => member.state !== "up");
  return (
    <dl class="stats">
      <Stat
        label="State"
        value={capitalised(brief.state)}
        tone={clusterTones[brief.state]}
        note={view.control_leader ? `Led by ${view.control_leader}` : "No leader"}
      />
      <Stat
        label="Nodes up"
        value={`${members.length - down.length} of ${members.length}`}
        note={
          down.length > 0
            ? `Missing ${down.map((member) => member.name).join(", ")}`
            : `Cluster version ${view.cluster_version}`
        }
      />
      <Stat
        label="Shards served"
        value={`${served} of ${shards.length}`}
        tone={served < shards.length ? "bad" : undefined}
        note={`Acknowledged once ${view.copies === 1 ? "1 node has" : `${view.copies} nodes have`} it`}
      />
      <Stat
        label="Left to copy"
        value={replication.in_progress ? bytes(replication.bytes_remaining) : "Nothing"}
        tone={replication.in_progress ? "info" : undefined}
        note={
          replication.in_progress
            ? `In ${plural(replication.shards_remaining, "shard")}`
            : "No replication is under way"
        }
      />
    </dl>
  );
}

function judge({ safe, downtime }: Verdict): { tone: Tone; word: string } {
  if (!safe) return { tone: "bad", word: "not safe" };
  return downtime ? { tone: "warn", word: "safe, with downtime" } : { tone: "good", word: "safe" };
}

function SafeToStop({ view: { node, safe_to_stop: verdict, healthy } }: { view: View }) {
  const { tone, word } = judge(verdict);
  // Green would read as "all is well".
  return (
    <Notice tone={tone === "good" && !healthy ? "neutral" : tone} icon={verdict.safe ? "shield" : "alert"}>
      <strong>
        Stopping {node} now is {word}.
      </strong>{" "}
      {verdict.reason && <Said text={verdict.reason} />}
    </Notice>
  );
}

/** Each member is asked about itself. A stale yes would be dangerous, so none is shown. */
function MemberVerdict({ node }: { node: string }) {
  const { data, error } = usePoll((signal) => get("/cluster/safe-to-stop", { node }, signal), [node]);
  if (!data || error) return <None />;
  const { tone, word } = judge(data);
  return (
    <span title={data.reason}>
      <Badge tone={tone}>{capitalised(word)}</Badge>
    </span>
  );
}

const memberTones: Record<Member["state"], Tone> = { up: "good", joining: "info", down: "bad" };

function MemberState({ member: { state, duty }, faults }: { member: Member; faults: Fault[] }) {
  return (
    <span class="row">
      <Badge dot tone={state === "up" && faults.length > 0 ? "warn" : memberTones[state]}>
        {capitalised(state)}
      </Badge>
      {duty !== "active" && <Badge tone="warn">{capitalised(duty)}</Badge>}
      {faults.map((fault) => (
        <Badge tone={faultTone(fault)}>Fault: {fault.kind.replaceAll("_", " ")}</Badge>
      ))}
    </span>
  );
}

function Members({ view, nodes }: { view: View; nodes: Status["nodes"] }) {
  const figure = (show: (node: Status["nodes"][number]) => string) => (member: Member) => {
    const node = nodes.find(({ name }) => name === member.name);
    return node ? show(node) : <None />;
  };
  function replicas({ name }: Member) {
    const held = view.shards.filter((shard) => shard.replicas.includes(name));
    const inSync = held.filter((shard) => shard.in_sync.includes(name)).length;
    return (
      <span class="gauge">
        <Meter
          label="Replicas in sync"
          value={inSync}
          of={held.length}
          tone={inSync < held.length ? "warn" : "accent"}
        />
        {inSync} of {held.length}
      </span>
    );
  }
  return (
    <Card title="Nodes" flush>
      <Table
        rows={byName(view.members)}
        rowKey={(member) => member.name}
        columns={[
          {
            title: "Node",
            cell: ({ name, address, zone }) => (
              <>
                <strong>{name}</strong> {name === view.node && <small>this node</small>}
                <small class="line optional">{zone ? `${address} in ${zone}` : address}</small>
              </>
            ),
          },
          {
            title: "State",
            cell: (member) => (
              <MemberState member={member} faults={view.faults.filter(({ node }) => node === member.name)} />
            ),
          },
          { title: "Version", class: "optional", cell: figure((node) => node.version) },
          {
            title: "Up for",
            class: "number optional",
            cell: figure((node) => duration(node.uptime_seconds)),
          },
          { title: "Clients", class: "number optional", cell: figure((node) => count(node.connections)) },
          { title: "Queued", class: "number optional", cell: figure((node) => count(node.queued_messages)) },
          { title: "Replicas in sync", class: "optional", cell: replicas },
          {
            title: "To stop",
            cell: ({ name, state }) => (state === "up" ? <MemberVerdict node={name} /> : <None />),
          },
          { title: "Action", class: "number", cell: (member) => <Duty member={member} /> },
        ]}
      />
    </Card>
  );
}

function Duty({ member: { name: node, duty } }: { member: Member }) {
  const order = (path: "/cluster/drain" | "/cluster/resume", done: string) => async () => {
    await send("post", path, { node });
    return done;
  };
  return duty === "active" ? (
    <Change
      small
      label="Drain"
      title="Drain this node?"
      subject={node}
      act={order("/cluster/drain", "The drain has begun")}
    >
      Its shards move to the other nodes, and it takes no more clients. Nothing is lost, and Resume undoes it.
    </Change>
  ) : (
    <Change
      small
      label="Resume"
      title="Resume this node?"
      subject={node}
      act={order("/cluster/resume", "The node is active again")}
    >
      It takes clients again, and is given its share of the shards.
    </Change>
  );
}

const roles = {
  server: { mark: "S", label: "Serves it" },
  replica: { mark: "R", label: "Replica, in sync" },
  behind: { mark: "!", label: "Replica, behind or down" },
  none: { mark: "", label: "No copy" },
};

function roleOf({ name }: Member, shard: Shard): keyof typeof roles {
  if (shard.server === name) return "server";
  if (shard.in_sync.includes(name)) return "replica";
  return shard.replicas.includes(name) ? "behind" : "none";
}

function Placement({ view: { members, shards } }: { view: View }) {
  const key = (
    <ul class="legend">
      {(["server", "replica", "behind"] as const).map((role) => (
        <li>
          <span class={`place ${role}`}>{roles[role].mark}</span> {roles[role].label}
        </li>
      ))}
    </ul>
  );
  return (
    <Card title="Shard placement" aside={key} flush>
      <div class="table placement" tabIndex={0}>
        <table>
          <thead>
            <tr>
              <th scope="col">Shard</th>
              {shards.map(({ shard, server, stalled }) => (
                <th scope="col" class={stalled || !server ? "bad toned" : undefined}>
                  {count(shard)}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {byName(members).map((member) => (
              <tr key={member.name}>
                <th scope="row">{member.name}</th>
                {shards.map((shard) => {
                  const role = roleOf(member, shard);
                  return (
                    <td>
                      <span class={`place ${role}`} role="img" title={roles[role].label}>
                        {roles[role].mark}
                      </span>
                    </td>
                  );
                })}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </Card>
  );
}
