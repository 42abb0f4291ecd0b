# promtool's tests of the rules. Each names every alert that fires, so the other
# series, which are healthy or nearly so, must raise none.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a broker that is down, but neither a restart nor another program
    interval: 1m
    input_series:
      - {series: 'up{job="j",instance="dead"}', values: 1 0x30}
      - {series: 'holdfast_build_info{job="j",instance="dead"}', values: 1 stale}
      - {series: 'up{job="j",instance="restarted"}', values: 1x28 0 0}
      - {series: 'holdfast_build_info{job="j",instance="restarted"}', values: 1x28 stale}
      - {series: 'up{job="other",instance="dead"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="HoldfastDown",instance="dead"}', value: 1}

  - name: no writes
    interval: 1m
    input_series:
      - {series: 'holdfast_accepting_writes{instance="full"}', values: 1x5 0x4}
      - {series: 'holdfast_accepting_writes{instance="blip"}', values: 1x8 0 0}
      - {series: 'holdfast_redis_durability{instance="lax",level="snapshot"}', values: 1x10}
      - {series: 'holdfast_redis_durability{instance="sound",level="everysec"}', values: 1x10}
      - {series: 'holdfast_redis_durability{instance="hosted",level="unknown"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HoldfastNotAcceptingWrites",instance="full"}', value: 1}
          - {labels: '{alertname="HoldfastRedisNotDurable",instance="lax"}', value: 1}

  - name: backlog age
    interval: 1m
    input_series:
      - {series: 'holdfast_backlog_age_seconds{instance="stuck",subscriber="connected"}', values: 0+60x15}
      - {series: 'holdfast_backlog_age_seconds{instance="back",subscriber="connected"}', values: 0x12 9000 6000 3000}
      - {series: 'holdfast_backlog_age_seconds{instance="asleep",subscriber="offline"}', values: 36000+60x15}
      - {series: 'holdfast_backlog_age_seconds{instance="gone",subscriber="offline"}', values: 86400+60x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="HoldfastSubscriberBehind",instance="stuck"}', value: 1}
          - {labels: '{alertname="HoldfastOfflineBacklogOld",instance="gone"}', value: 1}
    alert_rule_test:
      - alertname: HoldfastSubscriberBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: stuck, subscriber: connected, severity: warning}
            exp_annotations:
              summary: A connected subscriber of stuck is 15m 0s behind.
              description: Find it with "holdfast queues list".

  - name: disk
    interval: 1m
    input_series:
      - {series: 'holdfast_store_bytes{instance="level"}', values: 650x30}
      - {series: 'holdfast_store_capacity_bytes{instance="level"}', values: 1000x30}
      - {series: 'holdfast_store_bytes{instance="rising"}', values: 0+15x30}
      - {series: 'holdfast_store_capacity_bytes{instance="rising"}', values: 1000x30}
      - {series: 'holdfast_store_bytes{instance="slow"}', values: 300+2x30}
      - {series: 'holdfast_store_capacity_bytes{instance="slow"}', values: 1000x30}
      - {series: 'holdfast_store_bytes{instance="off"}', values: 0x30}
      - {series: 'holdfast_store_capacity_bytes{instance="off"}', values: 0x30}
      - {series: 'holdfast_disk_buffer_bytes{instance="off"}', values: 0x30}
      - {series: 'holdfast_disk_buffer_capacity_bytes{instance="off"}', values: 0x30}
      - {series: 'holdfast_disk_buffer_bytes{instance="spilling"}', values: 700x30}
      - {series: 'holdfast_disk_buffer_capacity_bytes{instance="spilling"}', values: 1000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="HoldfastStoreFilling",instance="level"}', value: 1}
          - {labels: '{alertname="HoldfastStoreFullSoon",instance="rising"}', value: 1}
          - {labels: '{alertname="HoldfastDiskBufferFilling",instance="spilling"}', value: 1}

  - name: drops
    interval: 1m
    input_series:
      - {series: 'holdfast_messages_dropped_total{instance="once",reason="drop_oldest"}', values: 0x15 1x4}
      - {series: 'holdfast_messages_dropped_total{instance="earlier",reason="drop_oldest"}', values: 0 9x19}
      - {series: 'holdfast_messages_dropped_total{instance="restarted",reason="rejected"}', values: 9x15 0x4}
      - {series: 'holdfast_messages_dropped_total{instance="routine",reason="expired"}', values: 0+99x20}
      - {series: 'holdfast_messages_dropped_total{instance="rotten",reason="damaged"}', values: 0x15 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HoldfastDroppingMessages",instance="once"}', value: 1}
          - {labels: '{alertname="HoldfastDamagedMessages",instance="rotten"}', value: 1}

  - name: dead letters that stay, and damage even if a retry got past it
    interval: 1m
    input_series:
      - {series: 'holdfast_dead_letters{instance="stuck"}', values: 0x9 1000x10}
      - {series: 'holdfast_dead_letters{instance="retried"}', values: 0x9 1000x7 0x2}
      - {series: 'holdfast_dead_letters{instance="just now"}', values: 0x17 5x2}
      - {series: 'holdfast_messages_set_aside_total{instance="retried",reason="refused"}', values: 0x9 1000x10}
      - {series: 'holdfast_messages_set_aside_total{instance="rotten",reason="damaged"}', values: 0x15 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HoldfastDeadLetters",instance="stuck"}', value: 1}
          - {labels: '{alertname="HoldfastDamagedMessages",instance="rotten"}', value: 1}

  - name: one alert for a cluster, and none for a rollout
    interval: 1m
    input_series:
      - {series: 'holdfast_shards_under_replicated{job="degraded",instance="a"}', values: 16x20}
      - {series: 'holdfast_shards_under_replicated{job="degraded",instance="b"}', values: 16x20}
      - {series: 'holdfast_shards_under_replicated{job="rolling",instance="c"}', values: 0x10 16x9}
      - {series: 'holdfast_shards_unserved{job="rolling",instance="c"}', values: 0x19 5}
      - {series: 'holdfast_shards_unserved{job="split",instance="d"}', values: 0x15 16x4}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HoldfastUnderReplicated",job="degraded"}', value: 1}
          - {labels: '{alertname="HoldfastShardsUnserved",job="split"}', value: 1}

  - name: a fault that stays, of any kind, and a loss at once
    interval: 1m
    input_series:
      - {series: 'holdfast_faults{instance="stays",kind="of a later version"}', values: 1x10}
      - {series: 'holdfast_faults{instance="mending",kind="damaged"}', values: 0x7 1x2}
      - {series: 'holdfast_faults{instance="bereft",kind="lost"}', values: 0x9 1}
      - {series: 'holdfast_faults{instance="long bereft",kind="lost"}', values: 1x10}
      - {series: 'holdfast_faults{instance="sound",kind="lost"}', values: 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HoldfastNodeFault",instance="stays"}', value: 1}
          - {labels: '{alertname="HoldfastMessagesLost",instance="bereft"}', value: 1}
          - {labels: '{alertname="HoldfastMessagesLost",instance="long bereft"}', value: 1}

  - name: a repair within the hour, even one before the first scrape
    interval: 1m
    input_series:
      - {series: 'holdfast_replica_repairs_total{instance="lately"}', values: 0x100 640x19}
      - {series: 'holdfast_replica_repairs_total{instance="long ago"}', values: 640x120}
      - {series: 'process_start_time_seconds{instance="long ago"}', values: 0x120}
      - {series: 'holdfast_replica_repairs_total{instance="at its start"}', values: _x110 1x10}
      - {series: 'process_start_time_seconds{instance="at its start"}', values: _x110 6590x10}
      - {series: 'holdfast_replica_repairs_total{instance="restarted"}', values: _x110 0x10}
      - {series: 'process_start_time_seconds{instance="restarted"}', values: _x110 6590x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="HoldfastReplicaRepaired",instance="lately"}', value: 1}
          - {labels: '{alertname="HoldfastReplicaRepaired",instance="at its start"}', value: 1}

  - name: no scrub for a week, but not on a broker that is younger
    interval: 1m
    input_series:
      - {series: 'holdfast_scrub_last_pass_timestamp_seconds{instance="slow"}', values: -700000x10}
      - {series: 'process_start_time_seconds{instance="slow"}', values: -900000x10}
      - {series: 'holdfast_scrub_last_pass_timestamp_seconds{instance="young"}', values: -1000000000x10}
      - {series: 'process_start_time_seconds{instance="young"}', values: -500000x10}
      - {series: 'holdfast_scrub_last_pass_timestamp_seconds{instance="prompt"}', values: -500000x10}
      - {series: 'process_start_time_seconds{instance="prompt"}', values: -900000x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HoldfastScrubOverdue",instance="slow"}', value: 1}

  - name: a cluster that no node finds healthy
    interval: 1m
    input_series:
      - {series: 'holdfast_cluster_healthy{job="ill",instance="a"}', values: 0x70}
      - {series: 'holdfast_cluster_healthy{job="ill",instance="b"}', values: 0x70}
      - {series: 'holdfast_cluster_healthy{job="well",instance="c"}', values: 1x70}
      - {series: 'holdfast_cluster_healthy{job="well",instance="removed"}', values: 0x70}
      - {series: 'holdfast_cluster_healthy{job="growing",instance="d"}', values: 1x30 0x39}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="HoldfastNeverHealthy",job="ill"}', value: 1}

  - name: a bridge is up on one node of a cluster, but on each broker of a fleet
    interval: 1m
    input_series:
      - {series: 'holdfast_cluster_members{job="well",instance="a"}', values: 3x10}
      - {series: 'holdfast_cluster_members{job="well",instance="b"}', values: 3x10}
      - {series: 'holdfast_bridge_up{job="well",instance="a",bridge="hq"}', values: 1x10}
      - {series: 'holdfast_bridge_up{job="well",instance="b",bridge="hq"}', values: 0x10}
      - {series: 'holdfast_cluster_members{job="cut",instance="c"}', values: 3x10}
      - {series: 'holdfast_bridge_up{job="cut",instance="c",bridge="hq"}', values: 0x10}
      - {series: 'holdfast_bridge_up{job="fleet",instance="d",bridge="hq"}', values: 1x10}
      - {series: 'holdfast_bridge_up{job="fleet",instance="e",bridge="hq"}', values: 0x10}
      - {series: 'holdfast_bridge_messages_total{job="well",instance="a",outcome="forwarded"}', values: 0+9x10}
      - {series: 'holdfast_bridge_messages_total{job="fleet",instance="d",outcome="refused"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="HoldfastBridgeDown",job="cut"}', value: 1}
          - {labels: '{alertname="HoldfastBridgeDown",job="fleet",instance="e"}', value: 1}
          - {labels: '{alertname="HoldfastBridgeRefused",job="fleet",instance="d"}', value: 1}
