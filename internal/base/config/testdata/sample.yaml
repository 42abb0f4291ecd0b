# A broker on a café's network.
data_dir: /var/lib/holdfast
listeners:
  - address: 0.0.0.0:1883 # everyone
    protocol: tcp
  - "[::1]:1884"
auth:
  allow_anonymous: true
  deny_subscribe: ["#", test/nosubscribe]

persistence:
  mode: super-durable
queues:
  memory_limit: 1 gb
limits:
  max_connections: 5000
  max_keep_alive: 2m
