queues:
  policies:
    - client_id: billing
      max_age: none
      keep_qos0: false
    - client_id: "dashboard-*"
      max_messages: 1000
      max_bytes:
      when_full: drop-oldest
    - client_id: "*-?"
      when_full: reject
    - client_id: $share/workers/*
      max_bytes: 1.5Gi
  max_bytes: 64Mi
  max_age: 7d
  keep_qos0: true
