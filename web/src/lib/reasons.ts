// What the broker's codes mean. One that is missing here is shown by its code alone.

export const dropReasons: Record<string, string> = {
  slow_subscriber: "QoS 0, for a subscriber that was too far behind",
  offline: "QoS 0, for a session with no connection",
  expired: "Outlived its expiry interval or queues.max_age",
  drop_oldest: "Pushed out of a full queue by a newer message",
  drop_newest: "Arrived at a full queue",
  rejected: "Refused to its publisher because a queue was full",
  purged: "Purged by an operator",
  damaged: "Could not be read back; the log says where",
  too_large: "Over the subscriber’s maximum packet size",
  session_ended: "Still queued when its session ended",
  refused: "For $SYS, or past limits.max_retained_bytes",
  read_denied: "The ACL does not let the subscriber read it",
  subscriber_refused: "A clean session answered it with an error",
  write_denied: "The ACL does not let the publisher write it",
  publisher_left: "Its publisher left before it was accepted",
  will_queue_full: "A will that met a full queue",
};

export const deadLetterReasons: Record<string, string> = {
  read_denied: "The ACL does not let the subscriber read it. It is retried once the ACL does.",
  too_large: "Too large for every member of the group, or for the remote",
  refused: "Its consumer answered with an error",
  unmapped: "No topic of the bridge covers it. It is retried once one does.",
  poison: "Its consumer went away whenever it was sent",
  damaged: "Could not be read back; the log says where",
  operator: "Set aside by an operator",
  abandoned: "Its member's session ended with it in flight",
};

export const disconnectReasons: Record<string, string> = {
  normal: "The client said goodbye",
  connection_lost: "The connection closed without a DISCONNECT",
  keep_alive_timeout: "The client was silent for too long",
  taken_over: "Another connection took its client id",
  operator: "An operator ended it",
  credentials_expired: "Its token ran out",
  not_authorized: "It lost its access, or published under $SYS",
  stalled: "It held publishers up, and took too little",
  limit_exceeded: "It passed a limit",
  protocol_error: "It broke the protocol",
  shutdown: "The broker was stopped",
  broker_crashed: "The broker died",
  failover: "Its node died, or its session moved",
  broker_error: "Storage failed",
};
