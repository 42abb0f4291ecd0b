# Prometheus alert rules for Holdfast. See docs/monitoring.md.
# The nodes of one cluster are taken to share the labels job and, if they have it, namespace.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastDown
        expr: up == 0 and on (job, instance) last_over_time(holdfast_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Start it, or see its log.

      - alert: HoldfastNotAcceptingWrites
        expr: holdfast_accepting_writes == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can store nothing, so publishers wait."
          description: Its disk is full or has failed, Redis is away, or it is cut off from its cluster. "holdfast status" says which.

      - alert: HoldfastSubscriberBehind
        expr: holdfast_backlog_age_seconds{subscriber="connected"} > 5 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A connected subscriber of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind."
          description: Find it with "holdfast queues list".

      - alert: HoldfastOfflineBacklogOld
        expr: holdfast_backlog_age_seconds{subscriber="offline"} > 24 * 60 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for a subscriber that is offline."
          description: Find it with "holdfast queues list". If it will not return, delete the client or set queues.max_age.

      # One queue can have 8/9 of the room that is not kept for others, which is 2/3 of a small store.
      - alert: HoldfastStoreFilling
        expr: holdfast_store_bytes / holdfast_store_capacity_bytes > 0.6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: Drain or purge the queues that "holdfast status" names, or give it more room.

      - alert: HoldfastStoreFullSoon
        expr: |
          predict_linear(holdfast_store_bytes[30m], 60 * 60) > holdfast_store_capacity_bytes
          and holdfast_store_bytes / holdfast_store_capacity_bytes > 0.25
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} will be full within an hour."
          description: Publishers will then wait. Drain or purge the queues that "holdfast status" names, or give it more room.

      - alert: HoldfastDiskBufferFilling
        expr: holdfast_disk_buffer_bytes / (holdfast_disk_buffer_capacity_bytes > 0) > 0.6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk buffer of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: Find the slow subscriber with "holdfast queues list", or raise disk_buffer.max_size.

      # The broker retries some by itself within minutes. Those that stay need a person.
      - alert: HoldfastDeadLetters
        expr: holdfast_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set aside {{ $value | humanize }} messages that it could not deliver."
          description: They take their queue's room until they are retried or purged. "holdfast status" names the queue and the reason.

      # The reasons left out are routine: a client or an operator asked for them.
      - alert: HoldfastDroppingMessages
        expr: increase(holdfast_messages_dropped_total{reason!~"offline|expired|purged|session_ended|publisher_left|damaged"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is dropping messages: {{ $labels.reason }}."
          description: Its log names a client in each line "messages dropped".

      - alert: HoldfastDamagedMessages
        expr: |
          increase(holdfast_messages_set_aside_total{reason="damaged"}[1h]) > 0
          or increase(holdfast_messages_dropped_total{reason="damaged"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not read messages back from its disk."
          description: Its log names the file. Check the disk, and then run "holdfast data verify".

      - alert: HoldfastRedisNotDurable
        expr: holdfast_redis_durability{level=~"none|snapshot|unsynced"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The Redis of {{ $labels.instance }} can lose what it has acknowledged."
          description: Give it "appendonly yes" and "appendfsync everysec".

      - alert: HoldfastShardsUnserved
        expr: max by (namespace, job) (holdfast_shards_unserved) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A node of {{ $labels.job }} finds no server for {{ $value }} of 16 shards, so clients wait."
          description: Start or reconnect the nodes that "holdfast cluster status" shows as down.

      - alert: HoldfastUnderReplicated
        expr: max by (namespace, job) (holdfast_shards_under_replicated) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of 16 shards of {{ $labels.job }} are short of copies."
          description: Stop no node. "holdfast cluster status" shows who is down, or what remains to be copied.

      # Most faults are mended from the other nodes within seconds. Those that stay need a person.
      - alert: HoldfastNodeFault
        expr: holdfast_faults{kind!="lost"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a fault: {{ $labels.kind }}."
          description: Run "holdfast status", which gives the cause and the remedy. In a cluster, stop no other node.

      - alert: HoldfastMessagesLost
        expr: holdfast_faults{kind="lost"} > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds messages of which no whole copy is left."
          description: Check every disk. "holdfast status" names their queues, and when they were published.

      # A node that is mended as it starts has counted that before its first scrape.
      - alert: HoldfastReplicaRepaired
        expr: |
          increase(holdfast_replica_repairs_total[1h]) > 0
          or holdfast_replica_repairs_total > 0 and on (job, instance) time() - process_start_time_seconds < 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} had damaged or outdated data, and was mended from the other nodes."
          description: Its log says what it found. Check its disk before another node's fails too.

      - alert: HoldfastScrubOverdue
        expr: |
          time() - holdfast_scrub_last_pass_timestamp_seconds > 7 * 24 * 60 * 60
          and on (job, instance) time() - process_start_time_seconds > 7 * 24 * 60 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not checked all that it stores for a week."
          description: Damage could go unseen until a second copy has it too. Raise persistence.scrub_rate.

      - alert: HoldfastNeverHealthy
        expr: max by (namespace, job) (holdfast_cluster_healthy) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.job }} has not been healthy for an hour."
          description: Run "holdfast cluster status", which says why.

      # In a cluster one node runs each bridge. Other brokers each have their own.
      - alert: HoldfastBridgeDown
        expr: |
          (holdfast_bridge_up unless on (job, instance) holdfast_cluster_members) == 0
          or max by (namespace, job, bridge) (holdfast_bridge_up and on (job, instance) holdfast_cluster_members) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The bridge {{ $labels.bridge }} of {{ or $labels.instance $labels.job }} is down."
          description: Its messages wait. "holdfast status" has its last error.

      - alert: HoldfastBridgeRefused
        expr: increase(holdfast_bridge_messages_total{outcome="refused"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages going {{ $labels.direction }} by the bridge {{ $labels.bridge }} of {{ $labels.instance }} are refused."
          description: The log gives the topic and the reason.
