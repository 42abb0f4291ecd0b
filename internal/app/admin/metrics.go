package admin

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*Status) float64
}

type number interface{ int | int64 | uint64 }

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("holdfast_"+name, help, labels, nil)
}

func counter(name, help string, value func(*Status) uint64) metric {
	m := gauge(name+"_total", help, value)
	m.kind = prometheus.CounterValue
	return m
}

func gauge[N number](name, help string, value func(*Status) N) metric {
	return metric{describe(name, help), prometheus.GaugeValue, func(s *Status) float64 { return float64(value(s)) }}
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

var (
	buildInfo = describe("build_info", "Always 1, labelled with the broker's version.", "version")
	dropped   = describe("messages_dropped_total", "Messages that were not delivered to a subscriber, or not taken.", "reason")
	setAside  = describe("messages_set_aside_total", "Messages that became dead letters.", "reason")

	backlogAge = describe("backlog_age_seconds", "How long the oldest queued message has waited, by whether its subscriber is connected.", "subscriber")

	faults       = describe("faults", "What is wrong with this node.", "kind")
	cleanupTasks = describe("cleanup_tasks_queued", "Local removals that remain after a move.", "store")

	redisAvailable  = describe("redis_available", "1 while Redis takes writes.")
	redisDurability = describe("redis_durability", "Always 1, labelled with what Redis's settings promise.", "level")
	redisRewritten  = describe("redis_rewritten_total", "Writes that Redis lost, and was given again.")

	bridgeUp          = describe("bridge_up", "1 while this node has the bridge connected.", "bridge")
	bridgeQueued      = describe("bridge_queued_messages", "Messages that the remote has yet to acknowledge.", "bridge")
	bridgeQueuedBytes = describe("bridge_queued_bytes", "Bytes of those.", "bridge")
	bridgeDead        = describe("bridge_dead_letters", "Messages that could not cross, and are set aside.", "bridge")
	bridgeConnections = describe("bridge_connections_total", "Connections that the remote has accepted.", "bridge")
	bridgeMessages    = describe("bridge_messages_total", "Messages that a bridge has dealt with.", "bridge", "direction", "outcome")

	metrics = []metric{
		gauge("accepting_writes", "1 while storage takes writes, and 0 while it is full, while Redis is away, or once it has failed.", func(s *Status) int { return oneIf(s.AcceptingWrites) }),
		gauge("connections", "Clients that are connected.", func(s *Status) int64 { return s.Connected }),
		gauge("sessions_stored", "Sessions that are stored, connected or not.", func(s *Status) int64 { return s.Sessions }),
		gauge("subscriptions", "Subscriptions, counting a shared group once.", func(s *Status) int { return s.Routes }),
		gauge("queued_messages", "Deliveries that wait or are in flight for stored sessions and groups.", func(s *Status) int64 { return s.Queued }),
		gauge("dead_letters", "Messages that a queue could not deliver, and has set aside.", func(s *Status) int64 { return s.DeadLetters }),
		gauge("queue_memory_bytes", "Memory that queued messages take.", func(s *Status) int64 { return s.QueueBytes }),
		gauge("queue_memory_limit_bytes", "The setting queues.memory_limit.", func(s *Status) int64 { return s.MemoryLimit }),
		gauge("store_bytes", "Disk space that the store takes.", func(s *Status) int64 { return s.StoreBytes }),
		gauge("store_capacity_bytes", "Disk space that the store may take.", func(s *Status) int64 { return s.StoreCapacity }),
		gauge("disk_buffer_bytes", "Disk space that the disk buffer takes.", func(s *Status) int64 { return s.BufferBytes }),
		gauge("disk_buffer_capacity_bytes", "The setting disk_buffer.max_size.", func(s *Status) int64 { return s.BufferCapacity }),
		gauge("retained_messages", "Topics that have a retained message.", func(s *Status) int { return s.Retained }),
		gauge("retained_bytes", "Memory that retained messages take.", func(s *Status) int64 { return s.RetainedBytes }),
		gauge("route_bytes", "Memory that subscriptions and shared groups take.", func(s *Status) int64 { return s.RouteBytes }),
		gauge("session_bytes", "Memory that stored sessions take, beside their messages.", func(s *Status) int64 { return s.SessionBytes }),
		gauge("will_bytes", "Memory that wills take.", func(s *Status) int64 { return s.WillBytes }),
		gauge("connection_bytes", "Memory that connections and their buffers take.", func(s *Status) int64 { return s.ConnectionBytes }),
		gauge("partial_bytes", "Room taken by half-read packets and by publishes that wait.", func(s *Status) int64 { return s.PartialBytes }),
		gauge("queued_writes", "Messages that are acknowledged and not yet stored.", func(s *Status) int64 { return s.QueuedWrites }),

		counter("connections_opened", "Connections that were accepted with a CONNACK.", func(s *Status) uint64 { return s.ConnectionsOpened }),
		counter("messages_received", "PUBLISH packets received.", func(s *Status) uint64 { return s.MessagesReceived }),
		counter("messages_sent", "PUBLISH packets sent.", func(s *Status) uint64 { return s.MessagesSent }),
		counter("received_bytes", "Bytes received from clients.", func(s *Status) uint64 { return s.BytesReceived }),
		counter("sent_bytes", "Bytes sent to clients.", func(s *Status) uint64 { return s.BytesSent }),
		counter("publisher_waits", "Times that a publisher had to wait for room.", func(s *Status) uint64 { return s.PublisherWaits }),
		counter("stall_disconnects", "Subscribers disconnected by queues.stall_timeout.", func(s *Status) uint64 { return s.StallDisconnects }),
		counter("log_written_bytes", "Bytes appended to the log.", func(s *Status) uint64 { return s.LoggedBytes }),
		counter("writes_elided", "Messages that all their subscribers acknowledged before they had to be stored.", func(s *Status) uint64 { return s.WritesElided }),
		counter("checkpoints", "Checkpoints written.", func(s *Status) uint64 { return s.Checkpoints }),
	}

	scrubMetrics = []metric{
		gauge("scrub_read_bytes", "What the scrub has read in this pass.", func(s *Status) int64 { return s.Scrub.BytesRead }),
		gauge("scrub_pass_bytes", "About how much this pass has to read in all.", func(s *Status) int64 { return s.Scrub.BytesTotal }),
		gauge("scrub_last_pass_timestamp_seconds", "When the last pass finished, or 0 if none has since the start.", lastPass),
		gauge("damaged_bodies", "Stored messages that cannot be read, and are being fetched from other nodes.", func(s *Status) int64 { return s.Scrub.Damaged }),
		gauge("lost_messages", "Queued messages of which no whole copy is left.", func(s *Status) int64 { return s.Scrub.Lost }),

		counter("scrub_passes", "Passes of the scrub that have finished.", func(s *Status) uint64 { return uint64(s.Scrub.Passes) }),
	}

	clusterMetrics = []metric{
		gauge("cluster_healthy", "1 while this node sees every copy whole and accepting writes.", func(s *Status) int { return oneIf(s.Cluster.Healthy) }),
		gauge("cluster_members", "Members of the cluster.", func(s *Status) int { return s.Cluster.Members }),
		gauge("cluster_members_up", "Members that serve, and that this node hears.", func(s *Status) int { return s.Cluster.MembersUp }),
		gauge("shards_served", "Shards that this node serves.", func(s *Status) int { return s.Cluster.ShardsServed }),
		gauge("shards_unserved", "Shards that no node is known to serve.", func(s *Status) int { return s.Cluster.ShardsUnserved }),
		gauge("shards_under_replicated", "Shards with a replica that is down or behind.", func(s *Status) int { return s.Cluster.ShardsUnderReplicated }),
		gauge("replication_batches_queued", "Batches that wait to be sent to replicas that are catching up.", func(s *Status) int64 { return s.Cluster.BatchesQueued }),
		gauge("replication_batches_sent", "Batches sent to those, and not yet confirmed.", func(s *Status) int64 { return s.Cluster.BatchesSent }),
		gauge("metadata_lag", "Changes to routes and retained messages that this node lacks.", func(s *Status) uint64 { return s.Cluster.MetadataLag }),

		counter("replica_repairs", "Messages and replicas of this node that were mended from other nodes.", func(s *Status) uint64 { return s.Cluster.ReplicaRepairs }),
		counter("metadata_repaired_keys", "Routes and retained messages that this node pulled from others.", func(s *Status) uint64 { return s.Cluster.RepairedKeys }),
		counter("metadata_repaired_bytes", "Bytes of those.", func(s *Status) uint64 { return s.Cluster.RepairedBytes }),
		counter("peer_sent_bytes", "Bytes of frames sent to other nodes.", func(s *Status) uint64 { return s.Cluster.Peers.BytesSent }),
		counter("peer_received_bytes", "Bytes of frames received from other nodes.", func(s *Status) uint64 { return s.Cluster.Peers.BytesReceived }),
		counter("peer_dropped_bytes", "Bytes of frames dropped because a link was down or behind.", func(s *Status) uint64 { return s.Cluster.Peers.BytesDropped }),
	}
)

func lastPass(s *Status) int64 {
	if s.Scrub.LastPass == nil {
		return 0
	}
	return s.Scrub.LastPass.Unix()
}

// collector reads the broker's figures when it is scraped, so that the hot path
// knows nothing of Prometheus.
type collector struct {
	broker  Broker
	version string
}

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		buildInfo, dropped, setAside, backlogAge, faults, cleanupTasks, redisAvailable, redisDurability, redisRewritten,
		bridgeUp, bridgeQueued, bridgeQueuedBytes, bridgeDead, bridgeConnections, bridgeMessages,
	} {
		out <- desc
	}
	for _, m := range slices.Concat(metrics, scrubMetrics, clusterMetrics) {
		out <- m.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(buildInfo, prometheus.GaugeValue, 1, c.version)
	if !c.broker.Running() {
		return
	}
	status, present := c.broker.Status(), metrics
	if status.Scrub != nil {
		present = slices.Concat(present, scrubMetrics)
	}
	if status.Cluster != nil {
		present = slices.Concat(present, clusterMetrics)
		collectCleanup(out, status.Cluster.Cleanup)
	}
	collectFaults(out, status.Faults)
	for _, m := range present {
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, m.value(&status))
	}
	oldest := c.broker.BacklogAge()
	out <- prometheus.MustNewConstMetric(backlogAge, prometheus.GaugeValue, oldest.Connected, "connected")
	out <- prometheus.MustNewConstMetric(backlogAge, prometheus.GaugeValue, oldest.Offline, "offline")
	if r := status.Redis; r != nil {
		out <- prometheus.MustNewConstMetric(redisAvailable, prometheus.GaugeValue, float64(oneIf(r.Available)))
		out <- prometheus.MustNewConstMetric(redisDurability, prometheus.GaugeValue, 1, r.Durability)
		out <- prometheus.MustNewConstMetric(redisRewritten, prometheus.CounterValue, float64(r.Rewritten))
	}
	for reason, n := range status.Dropped {
		out <- prometheus.MustNewConstMetric(dropped, prometheus.CounterValue, float64(n), reason)
	}
	for reason, n := range status.SetAside {
		out <- prometheus.MustNewConstMetric(setAside, prometheus.CounterValue, float64(n), reason)
	}
	for _, b := range status.Bridges {
		collectBridge(out, b)
	}
}

// collectFaults always has the two kinds that concern messages, so that a node with no fault says so.
func collectFaults(out chan<- prometheus.Metric, all []inspect.Fault) {
	byKind := map[string]int{inspect.FaultDamaged: 0, inspect.FaultLost: 0}
	for _, f := range all {
		byKind[f.Kind]++
	}
	for kind, n := range byKind {
		out <- prometheus.MustNewConstMetric(faults, prometheus.GaugeValue, float64(n), kind)
	}
}

func collectCleanup(out chan<- prometheus.Metric, c inspect.Cleanup) {
	for store, n := range map[string]int{
		"subscriptions": c.Subscriptions, "sessions": c.Sessions, "queues": c.Queues, "events": c.Events, "topic_tree": c.TopicTree,
	} {
		out <- prometheus.MustNewConstMetric(cleanupTasks, prometheus.GaugeValue, float64(n), store)
	}
}

func collectBridge(out chan<- prometheus.Metric, b inspect.Bridge) {
	out <- prometheus.MustNewConstMetric(bridgeUp, prometheus.GaugeValue, float64(oneIf(b.State == inspect.BridgeUp)), b.Name)
	out <- prometheus.MustNewConstMetric(bridgeQueued, prometheus.GaugeValue, float64(b.Queued), b.Name)
	out <- prometheus.MustNewConstMetric(bridgeQueuedBytes, prometheus.GaugeValue, float64(b.QueuedBytes), b.Name)
	out <- prometheus.MustNewConstMetric(bridgeDead, prometheus.GaugeValue, float64(b.DeadLetters), b.Name)
	out <- prometheus.MustNewConstMetric(bridgeConnections, prometheus.CounterValue, float64(b.Connections), b.Name)
	for direction, t := range map[string]inspect.BridgeTraffic{"out": b.Out, "in": b.In} {
		for outcome, n := range map[string]uint64{"forwarded": t.Forwarded, "refused": t.Refused, "lost": t.Lost} {
			out <- prometheus.MustNewConstMetric(bridgeMessages, prometheus.CounterValue, float64(n), b.Name, direction, outcome)
		}
	}
}
