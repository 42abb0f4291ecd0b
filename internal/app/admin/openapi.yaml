# Served as /api/v1/openapi.json. Tests hold it against the routes and the types.
openapi: 3.0.3
info:
  title: Holdfast
  version: "1"
  description: Look inside a running broker, and change it. No read consumes a message.
  license: {name: Apache-2.0}
servers: [{url: /api/v1}]
security: [{token: []}]

paths:
  /login/code:
    post:
      operationId: issueLoginCode
      summary: A code that is good for one login, in the caller's role
      responses:
        "200": {description: The code, content: {application/json: {schema: {$ref: "#/components/schemas/LoginCode"}}}}
        default: &failure {$ref: "#/components/responses/Failure"}
  /login:
    post:
      operationId: logIn
      summary: Exchange the bearer, which is a login code or a configured token, for a token that expires
      responses:
        "200": {description: The token, content: {application/json: {schema: {$ref: "#/components/schemas/Login"}}}}
        default: *failure
    get:
      operationId: whoAmI
      summary: What the caller may do
      responses:
        "200": {description: Its role, content: {application/json: {schema: {$ref: "#/components/schemas/Identity"}}}}
        default: *failure
  /status:
    get:
      operationId: status
      summary: The broker at a glance
      responses:
        "200": {description: The state now, content: {application/json: {schema: {$ref: "#/components/schemas/Overview"}}}}
        default: *failure
  /history:
    get:
      operationId: history
      summary: The last ten minutes of rates and levels
      parameters: [{$ref: "#/components/parameters/after_time"}]
      responses:
        "200": {description: The samples, content: {application/json: {schema: {$ref: "#/components/schemas/History"}}}}
        default: *failure
  /bridges:
    get:
      operationId: listBridges
      summary: The bridges, in order of name
      responses:
        "200": {description: All of them, content: {application/json: {schema: {$ref: "#/components/schemas/BridgePage"}}}}
        default: *failure
  /cluster:
    get:
      operationId: cluster
      summary: The cluster as this node sees it, even while it accepts no clients
      responses:
        "200": {description: "The state now, healthy or not", content: {application/json: {schema: {$ref: "#/components/schemas/Cluster"}}}}
        default: *failure
  /cluster/safe-to-stop:
    get:
      operationId: safeToStop
      summary: Whether a node can be stopped now
      parameters: [{$ref: "#/components/parameters/any_node"}]
      responses:
        "200": {description: The verdict, content: {application/json: {schema: {$ref: "#/components/schemas/Verdict"}}}}
        default: *failure
  /cluster/turn:
    post:
      operationId: takeTurn
      summary: The same for this node, and the others count it as gone for 30 seconds or until it restarts
      responses:
        "200": {description: The verdict, content: {application/json: {schema: {$ref: "#/components/schemas/Verdict"}}}}
        default: *failure
  /cluster/drain:
    post:
      operationId: drainMember
      summary: Start to move a member's shards to the others
      parameters: [{$ref: "#/components/parameters/node"}]
      responses:
        "200": {description: It is agreed, content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}}
        default: *failure
  /cluster/resume:
    post:
      operationId: resumeMember
      summary: Undo a drain, or a removal that has not finished
      parameters: [{$ref: "#/components/parameters/node"}]
      responses:
        "200": {description: It is agreed, content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}}
        default: *failure
  /cluster/member:
    delete:
      operationId: removeMember
      summary: Start to move a member's replicas to the others, after which it is removed
      parameters: [{$ref: "#/components/parameters/node"}]
      responses:
        "200": {description: It is agreed, content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}}
        default: *failure
  /cluster/recovery:
    get:
      operationId: planRecovery
      summary: What a recovery from the loss of a majority would do
      responses:
        "200": {description: The recovery, content: {application/json: {schema: {$ref: "#/components/schemas/Recovery"}}}}
        default: *failure
    post:
      operationId: recoverCluster
      summary: Carry that out, and fence the members that are lost
      parameters: [{$ref: "#/components/parameters/plan"}]
      responses:
        "200": {description: It is agreed, content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}}
        default: *failure
  /clients:
    get:
      operationId: listClients
      summary: Clients that are connected or have a session, in order of id
      parameters:
        - &search {$ref: "#/components/parameters/search"}
        - {$ref: "#/components/parameters/state"}
        - &after {$ref: "#/components/parameters/after"}
        - &limit {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/ClientPage"}}}}
        default: *failure
  /client:
    get:
      operationId: showClient
      summary: One client, with its subscriptions
      parameters:
        - &client_id {$ref: "#/components/parameters/client_id"}
      responses:
        "200": {description: The client, content: {application/json: {schema: {$ref: "#/components/schemas/ClientDetail"}}}}
        default: *failure
    delete:
      operationId: deleteClient
      summary: End a client's connection and its session, with its queue
      parameters: [*client_id]
      responses: &changed
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Change"}}}}
        default: *failure
  /client/disconnect:
    post:
      operationId: disconnectClient
      summary: End a client's connection
      parameters: [*client_id]
      responses: *changed
  /queues:
    get:
      operationId: listQueues
      summary: Queues, with the most messages, the oldest or the most dead letters first
      parameters: [*search, {$ref: "#/components/parameters/order"}, {$ref: "#/components/parameters/offset"}, *limit]
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/QueuePage"}}}}
        default: *failure
  /queue:
    get:
      operationId: showQueue
      summary: One client's or group's queue
      parameters: [*client_id]
      responses:
        "200": {description: The queue, content: {application/json: {schema: {$ref: "#/components/schemas/TrendingQueue"}}}}
        default: *failure
  /queue/messages:
    get:
      operationId: peekQueue
      summary: The messages of a queue, in order, with long payloads cut
      parameters:
        - *client_id
        - &from {$ref: "#/components/parameters/from"}
        - *limit
        - &max_payload {$ref: "#/components/parameters/max_payload"}
      responses: &messages
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/MessagePage"}}}}
        default: *failure
    delete:
      operationId: purgeQueue
      summary: Drop the messages of a queue that are not in flight. Its dead letters stay.
      parameters: [*client_id]
      responses: *changed
  /queue/export:
    get:
      operationId: exportQueue
      summary: Every message of a queue, whole
      parameters: &export [*client_id, *from, {$ref: "#/components/parameters/ticket"}]
      responses: &exported
        "200":
          description: One message a line. After a failure the body lacks its last chunk.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Message"}}}
        default: *failure
  /queue/export/ticket:
    post:
      operationId: issueTicket
      summary: A link to a queue's export that needs no token, once
      parameters: [*client_id]
      responses: &link
        "200": {description: The link, content: {application/json: {schema: {$ref: "#/components/schemas/Ticket"}}}}
        default: *failure
  /queue/set-aside:
    post:
      operationId: setAside
      summary: Make a dead letter of one message of a queue
      parameters: [*client_id, {$ref: "#/components/parameters/position"}]
      responses: *changed
  /queue/dead-letters:
    get:
      operationId: peekDeadLetters
      summary: The dead letters of a queue, by reason and then in order, with long payloads cut
      parameters: [*client_id, *from, *limit, *max_payload]
      responses: *messages
    delete:
      operationId: purgeDeadLetters
      summary: Drop the dead letters of a queue
      parameters: [*client_id]
      responses: *changed
  /queue/dead-letters/retry:
    post:
      operationId: retryDeadLetters
      summary: Put the dead letters of a queue, or one of them, at its back
      parameters: [*client_id, {$ref: "#/components/parameters/any_position"}]
      responses: *changed
  /queue/dead-letters/export:
    get:
      operationId: exportDeadLetters
      summary: Every dead letter of a queue, whole
      parameters: *export
      responses: *exported
  /queue/dead-letters/export/ticket:
    post:
      operationId: issueDeadLetterTicket
      summary: A link to the export of a queue's dead letters that needs no token, once
      parameters: [*client_id]
      responses: *link
  /retained:
    get:
      operationId: listRetained
      summary: Retained messages, in order of topic, with long payloads cut
      parameters:
        - &filter {$ref: "#/components/parameters/filter"}
        - *after
        - *limit
        - *max_payload
      responses: *messages
    delete:
      operationId: deleteRetained
      summary: Delete the retained messages that match a filter
      parameters: [*filter]
      responses: *changed
  /retained/tree:
    get:
      operationId: listBranches
      summary: One level of the topics that have retained messages
      parameters: [{$ref: "#/components/parameters/prefix"}, *after, *limit]
      responses:
        "200": {description: A page, content: {application/json: {schema: {$ref: "#/components/schemas/BranchPage"}}}}
        default: *failure
  /receivers:
    get:
      operationId: listReceivers
      summary: The clients and groups that subscribe to a topic, in order of id
      parameters: [{$ref: "#/components/parameters/topic"}, *limit]
      responses:
        "200": {description: The first of them, content: {application/json: {schema: {$ref: "#/components/schemas/ReceiverPage"}}}}
        default: *failure
  /tail:
    get:
      operationId: tail
      summary: A sample of the messages that are being published
      parameters: [*filter, *max_payload]
      responses:
        "200": {description: One object a line until the caller leaves, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/TailLine"}}}}
        default: *failure
  /publish:
    post:
      operationId: publish
      summary: Publish a message, and answer when a client would have had its acknowledgement
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Publication"}}}}
      responses: *changed
  /settings:
    get:
      operationId: showSettings
      summary: The settings of the node that answers, without its secrets
      responses: &settings
        "200": {description: All of them, content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}}
        default: *failure
    patch:
      operationId: changeSettings
      summary: Save some settings, and apply those that need no restart
      requestBody: &change {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SettingsChange"}}}}
      responses: *settings
  /settings/preview:
    post:
      operationId: previewSettings
      summary: What that would mean
      requestBody: *change
      responses:
        "200": {description: The change is valid, content: {application/json: {schema: {$ref: "#/components/schemas/Preview"}}}}
        default: *failure
  /settings/redis-test:
    post:
      operationId: testRedis
      summary: Whether a Redis could hold the store
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RedisAddress"}}}}
      responses:
        "200": {description: "The outcome, good or bad", content: {application/json: {schema: {$ref: "#/components/schemas/RedisTest"}}}}
        default: *failure
  /backup:
    get:
      operationId: backup
      summary: A backup of all that was acknowledged before the request
      responses:
        "200":
          description: The backup. After a failure the body lacks its last chunk.
          headers:
            Holdfast-Estimated-Size: {description: About how many bytes will follow, schema: {type: integer, format: int64}}
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: *failure
  /openapi.json:
    get:
      operationId: openAPI
      summary: This document
      responses:
        "200": {description: OpenAPI 3.0, content: {application/json: {schema: {type: object, additionalProperties: {}}}}}
        default: *failure

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "The setting admin.token or else the file of that name in the data directory, admin.read_token, or that of a login"}

  parameters:
    client_id: {name: client_id, in: query, required: true, schema: {type: string}, description: "A client id or, for a shared group's queue, $share/NAME/FILTER"}
    filter: {name: filter, in: query, required: true, schema: {type: string}, description: An MQTT topic filter}
    node: {name: node, in: query, required: true, schema: {type: string}, description: A member's name}
    plan: {name: plan, in: query, required: true, schema: {type: string}, description: That of the recovery that was shown}
    after: {name: after, in: query, schema: {type: string}, description: "Start after this client id or topic, or for a tree where next says"}
    after_time: {name: after, in: query, schema: {type: integer, format: int64, minimum: 0, maximum: 9007199254740991, default: 0}, description: Only the samples after this time_ms}
    any_node: {name: node, in: query, schema: {type: string}, description: A member's name; by default the one that answers}
    search: {name: search, in: query, schema: {type: string, maxLength: 256}, description: "A part of the id, in which the case of ASCII letters does not matter"}
    state: {name: state, in: query, schema: {type: string, enum: [connected, offline]}, description: Only the clients in this state}
    order: {name: order, in: query, schema: {type: string, enum: [deepest, oldest, dead_letters]}, description: By default deepest}
    prefix: {name: prefix, in: query, schema: {type: string}, description: A branch's topic and a slash; none for the top}
    topic: {name: topic, in: query, required: true, schema: {type: string}, description: An MQTT topic name}
    ticket: {name: ticket, in: query, schema: {type: string}, description: Stands in for the token}
    offset: {name: offset, in: query, schema: {type: integer, minimum: 0, maximum: 2147473647, default: 0}, description: Skip this many queues}
    from: {name: from, in: query, schema: {type: integer, format: int64, minimum: 0, maximum: 9007199254740991, default: 0}, description: Start at this position}
    position: {name: position, in: query, required: true, schema: {type: integer, format: int64, minimum: 0, maximum: 9007199254740991}, description: "Of a message in its queue, from 0"}
    any_position: {name: position, in: query, schema: {type: integer, format: int64, minimum: 0, maximum: 9007199254740991}, description: "Of one dead letter, from 0; by default all"}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}, description: The most items. A page also ends at 4 MiB.}
    max_payload: {name: max_payload, in: query, schema: {type: integer, minimum: 0, maximum: 1048576, default: 1024}, description: The most bytes shown of each payload}

  responses:
    Failure: {description: Any status but 200, content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}}

  schemas:
    Failure:
      type: object
      required: [code, message]
      properties:
        code: {type: string, enum: [invalid, unauthorized, read_only, not_found, no_route, wrong_method, refused, would_strand, too_large, busy, failed, unavailable]}
        message: &string {type: string}
    Change:
      type: object
      required: [count]
      properties:
        count: {type: integer, format: int64, description: The clients or messages affected}
    Identity:
      type: object
      required: [role]
      properties:
        role: &role {type: string, enum: [admin, read-only]}
    LoginCode:
      type: object
      required: [code, expires_in_seconds]
      properties: {code: *string, expires_in_seconds: {type: integer}}
    Login:
      type: object
      required: [role, token, expires_in_seconds]
      properties: {role: *role, token: *string, expires_in_seconds: {type: integer}}
    Ticket:
      type: object
      required: [url, expires_in_seconds]
      properties:
        url: {type: string, description: A path and query}
        expires_in_seconds: {type: integer}
    Overview:
      type: object
      required: [version, uptime_seconds, persistence, accepting_writes, crash_loss, connections, sessions, queued_messages,
        dead_letters, retained_messages, dropped, memory, store, disk_buffer, redis, scrub, cluster, nodes, bridges, largest_queues, faults, warnings]
      properties:
        version: *string
        uptime_seconds: &integer {type: integer, format: int64}
        persistence: {type: string, description: 'The mode, or "off"'}
        accepting_writes: &boolean {type: boolean}
        crash_loss: &loss {$ref: "#/components/schemas/Loss"}
        connections: *integer
        sessions: *integer
        queued_messages: *integer
        dead_letters: {type: integer, format: int64, description: They are not among the queued messages}
        retained_messages: *integer
        dropped: {type: object, additionalProperties: *integer, description: Messages by reason}
        memory: &room {$ref: "#/components/schemas/Room"}
        store: {nullable: true, allOf: [*room], description: Null without persistence}
        disk_buffer: {nullable: true, allOf: [*room], description: Null when it is off}
        redis: {nullable: true, allOf: [{$ref: "#/components/schemas/Redis"}], description: Null unless the store is in Redis}
        scrub: &scrub {nullable: true, allOf: [{$ref: "#/components/schemas/Scrub"}], description: Null unless the store is on disk}
        cluster: {nullable: true, allOf: [{$ref: "#/components/schemas/ClusterBrief"}], description: Null unless it is in one}
        nodes: {type: array, items: {$ref: "#/components/schemas/Node"}, description: Those of a cluster that answered}
        bridges: &bridges {type: array, items: {$ref: "#/components/schemas/Bridge"}}
        largest_queues: {type: array, items: {$ref: "#/components/schemas/Queue"}}
        faults: {type: array, items: {$ref: "#/components/schemas/Fault"}, description: Of the nodes of a cluster}
        warnings: &strings {type: array, items: *string}
    Loss:
      type: object
      required: [level, sentence]
      properties:
        level: {type: string, enum: [none, bounded, all], description: Of the worst crash that leaves the disks whole}
        sentence: *string
    Node:
      type: object
      required: [name, version, uptime_seconds, accepting_writes, connections, sessions, queued_messages, memory, store, scrub]
      properties:
        name: *string
        version: *string
        uptime_seconds: *integer
        accepting_writes: *boolean
        connections: *integer
        sessions: *integer
        queued_messages: *integer
        memory: *room
        store: {nullable: true, allOf: [*room], description: Null without persistence}
        scrub: *scrub
    Scrub:
      type: object
      description: How far a node is with checking what it stores, and what any read has found
      required: [bytes_read, bytes_total, passes, damaged, mended, lost, losses]
      properties:
        bytes_read: {type: integer, format: int64, description: In this pass}
        bytes_total: {type: integer, format: int64, description: Roughly}
        passes: {type: integer, format: int64, description: Those finished since the start}
        last_pass: {type: string, format: date-time, description: When the last one finished}
        damaged: {type: integer, format: int64, description: Messages that it is fetching from other nodes}
        mended: {type: integer, format: int64, description: Those that it has fetched since the start}
        lost: {type: integer, format: int64, description: Queued messages of which no whole copy is left}
        losses: {type: array, items: {$ref: "#/components/schemas/QueueLoss"}, description: The 100 queues with most of those}
    QueueLoss:
      type: object
      required: [queue, messages, first, last]
      properties:
        queue: *string
        messages: *integer
        first: {type: string, format: date-time, description: When the oldest was published}
        last: {type: string, format: date-time}
    History:
      type: object
      required: [interval_seconds, samples]
      properties:
        interval_seconds: *integer
        samples: {type: array, items: {$ref: "#/components/schemas/Sample"}, description: Oldest first}
    Sample:
      type: object
      description: In a cluster, the sum over the nodes that answered
      required: [time_ms, received_per_second, sent_per_second, received_bytes_per_second, sent_bytes_per_second,
        dropped_per_second, connections, sessions, queued_messages, retained_messages, memory_bytes, store_bytes]
      properties:
        time_ms: {type: integer, format: int64, description: Unix}
        received_per_second: &number {type: number}
        sent_per_second: *number
        received_bytes_per_second: *number
        sent_bytes_per_second: *number
        dropped_per_second: {type: object, additionalProperties: *number, description: By reason where it is not 0}
        connections: *integer
        sessions: *integer
        queued_messages: *integer
        retained_messages: *integer
        memory_bytes: *integer
        store_bytes: *integer
    Cluster:
      type: object
      required: [cluster_id, node, ready, healthy, cluster_version, replica_count, copies, control_leader, metadata_lag,
        replication, cleanup, safe_to_stop, members, shards, faults, problems]
      properties:
        cluster_id: {type: string, description: Empty until the cluster has been founded}
        node: {type: string, description: The one that answers}
        ready: {type: boolean, description: That node accepts clients}
        healthy: {type: boolean, description: "It is ready, every member is up and has no fault, and every shard has a server and all its replicas"}
        cluster_version: *integer
        replica_count: *integer
        copies: {type: integer, description: "How many nodes hold a message when it is acknowledged, in the shard where that is least"}
        control_leader: {type: string, description: The member that grants leases; empty while there is none}
        metadata_lag: {type: integer, format: int64, description: The changes to routes and retained messages that the node lacks}
        replication: &replication {$ref: "#/components/schemas/Replication"}
        cleanup:
          type: object
          description: What the node has yet to remove after a move
          required: [subscriptions, sessions, queues, events, topic_tree]
          properties: {subscriptions: *integer, sessions: *integer, queues: *integer, events: *integer, topic_tree: *integer}
        safe_to_stop: {$ref: "#/components/schemas/Verdict"}
        members: {type: array, items: {$ref: "#/components/schemas/Member"}}
        shards: {type: array, items: {$ref: "#/components/schemas/Shard"}}
        faults: {type: array, items: {$ref: "#/components/schemas/Fault"}}
        problems: *strings
    Fault:
      type: object
      description: Something that is wrong with a node
      required: [node, kind, cause, remedy]
      properties:
        node: {type: string}
        kind: {type: string, description: A word for scripts; later versions may have more}
        cause: {type: string}
        remedy: {type: string, description: "What to do, or what happens by itself"}
    ClusterBrief:
      type: object
      required: [node, state, members_up, members]
      properties:
        node: {type: string, description: The one that answers}
        state: {type: string, enum: [healthy, replicating, degraded, partly unavailable, not serving, not joined]}
        members_up: *integer
        members: *integer
    Member:
      type: object
      required: [name, address, zone, cluster_version, state, duty, shards_served]
      properties:
        name: *string
        address: *string
        zone: *string
        cluster_version: {type: integer, format: int64, description: The newest that its build knows}
        state: {type: string, enum: [up, joining, down]}
        duty: {type: string, enum: [active, drained, leaving]}
        shards_served: *integer
    Shard:
      type: object
      required: [shard, server, term, replicas, in_sync, copies, stalled]
      properties:
        shard: *integer
        server: {type: string, description: The member that serves its sessions; empty while none does}
        term: *integer
        replicas: {type: array, items: *string, description: The members that should hold it}
        in_sync: {type: array, items: *string, description: The members that hold it and keep up}
        copies: {type: integer, description: How many must hold what it acknowledges}
        stalled: {type: boolean, description: "Fewer keep up, so it acknowledges nothing"}
    Replication:
      type: object
      description: The copying that the whole cluster has yet to do
      required: [in_progress, shards_remaining, bytes_remaining]
      properties: {in_progress: *boolean, shards_remaining: *integer, bytes_remaining: *integer}
    Verdict:
      type: object
      required: [safe, downtime, reason, replication]
      properties:
        safe: *boolean
        downtime: {type: boolean, description: "No data is at risk, but clients will wait until the node is back"}
        reason: *string
        replication: *replication
    Recovery:
      type: object
      required: [plan, survivors, lost, shards]
      properties:
        plan: *string
        survivors: *strings
        lost: {type: array, items: *string, description: The members that are fenced}
        shards:
          type: array
          items:
            type: object
            required: [shard, from, outcome]
            properties:
              shard: *integer
              from: {type: string, description: The survivor whose copy is kept}
              outcome: {type: string, enum: [whole, behind, empty]}
    Bridge:
      type: object
      required: [name, url, state, state_seconds, queued_messages, queued_bytes, dead_letters, connections, out, in]
      properties:
        name: *string
        url: {type: string, description: Without its query}
        state: {type: string, description: "up, down, standby (no node that answered runs it) or removed (only its queue remains)"}
        state_seconds: *integer
        node: {type: string, description: "The one that runs it, in a cluster"}
        queued_messages: {type: integer, format: int64, description: That the remote has yet to acknowledge}
        queued_bytes: *integer
        dead_letters: {type: integer, format: int64, description: "Messages that could not cross, either way, and are set aside"}
        connections: {type: integer, format: int64, description: That the remote has accepted}
        out: &traffic {$ref: "#/components/schemas/BridgeTraffic"}
        in: *traffic
        last_error: {type: string, description: "The latest thing to go wrong, which may since have come right"}
        last_error_age_seconds: *integer
    BridgeTraffic:
      type: object
      required: [forwarded, refused, lost]
      properties:
        forwarded: *integer
        refused: {type: integer, format: int64, description: "The times that one could not cross, which sets it aside at QoS 1 or 2"}
        lost: {type: integer, format: int64, description: Of QoS 0 and held when a connection ended}
    Redis:
      type: object
      required: [server, available, durability, can_lose, rewritten_operations]
      properties:
        server: {type: string, description: "Its address, database and prefix"}
        available: *boolean
        durability: {type: string, description: "always, everysec, unsynced, snapshot, none or unknown"}
        can_lose: *string
        rewritten_operations: {type: integer, format: int64, description: Writes that Redis lost and was given again}
    Room:
      type: object
      required: [used_bytes, capacity_bytes, full, seconds_until_full]
      properties:
        used_bytes: *integer
        capacity_bytes: *integer
        full: {type: boolean, description: Queues with a backlog can grow no further in it}
        seconds_until_full: {type: integer, format: int64, nullable: true, description: At the recent rate; null if that is over 30 days off}
    Queue:
      type: object
      required: [client_id, messages, bytes, oldest_age_seconds, connected, in_flight, full, dead_letters, dead_letter_bytes, dead_letter_reasons]
      properties:
        client_id: *string
        messages: {type: integer, format: int64, description: Waiting and in flight}
        bytes: {type: integer, format: int64, description: "Of topics, properties and payloads"}
        oldest_age_seconds: {type: number}
        connected: *boolean
        node: {type: string, description: "The one that serves it, in a cluster"}
        in_flight: {type: integer, format: int64, description: Of its messages}
        full: {type: boolean, description: "It is at a limit, or has had its share of the room"}
        dead_letters: {type: integer, format: int64, description: "Messages that it could not deliver, and has set aside. They are not among its messages."}
        dead_letter_bytes: *integer
        dead_letter_reasons:
          type: object
          description: How many there are for each reason that has some
          properties: {read_denied: *integer, too_large: *integer, refused: *integer, unmapped: *integer, poison: *integer, damaged: *integer, operator: *integer, abandoned: *integer}
    Trend:
      type: object
      required: [growth_per_second, seconds_to_drain]
      properties:
        growth_per_second: {type: number, nullable: true, description: "Net messages since an earlier answer; null until the queue has been shown twice, a second apart"}
        seconds_to_drain: {type: integer, format: int64, nullable: true, description: Null unless it is shrinking}
    TrendingQueue:
      allOf: [{$ref: "#/components/schemas/Queue"}, {$ref: "#/components/schemas/Trend"}]
    Client:
      allOf:
        - $ref: "#/components/schemas/Queue"
        - type: object
          required: [persistent, subscription_count]
          properties:
            persistent: *boolean
            remote: *string
            user: *string
            protocol: *string
            subscription_count: *integer
    ClientDetail:
      allOf:
        - $ref: "#/components/schemas/Client"
        - $ref: "#/components/schemas/Trend"
        - type: object
          required: [keep_alive_seconds, expires_in_seconds, when_full, subscriptions, authenticated, events]
          properties:
            keep_alive_seconds: *integer
            expires_in_seconds: {type: integer, format: int64, nullable: true, description: "Null while it is connected, or if the session never ends"}
            will_topic: *string
            when_full: *string
            subscriptions: {type: array, items: {$ref: "#/components/schemas/Subscription"}}
            authenticated: {type: boolean, description: "The user proved its name, and so owns the client id"}
            events: {type: array, description: "The latest few, oldest first", items: {$ref: "#/components/schemas/Event"}}
    Event:
      type: object
      required: [time, kind]
      properties:
        time: {type: string, format: date-time, description: "Of drops, the last"}
        kind: {type: string, enum: [connected, disconnected, dropped]}
        remote: *string
        node: *string
        reason: *string
        detail: *string
        count: {type: integer, format: int64, description: The messages dropped}
    Subscription:
      type: object
      required: [filter, qos, no_local, retain_as_published]
      properties:
        filter: *string
        qos: &qos {type: integer, minimum: 0, maximum: 2}
        no_local: *boolean
        retain_as_published: *boolean
        id: *integer
    Message:
      type: object
      required: [topic, qos, retain, age_seconds, properties, payload_bytes, payload_encoding, payload_truncated, payload]
      properties:
        position: {type: integer, format: int64, description: "In its queue, or among the dead letters of that, from 0. A retained message has none."}
        state: {type: string, enum: [waiting, in-flight, released, set-aside]}
        packet_id: *integer
        topic: *string
        qos: *qos
        retain: *boolean
        age_seconds: {type: number}
        properties: {$ref: "#/components/schemas/Properties"}
        payload_bytes: {type: integer, description: The length of the whole payload}
        payload_encoding: &encoding {type: string, enum: [text, base64]}
        payload_truncated: *boolean
        payload: *string
        problem: {type: string, description: Why the body is missing}
        tries: {type: integer, description: How often it has been sent and not accepted; absent if never}
        dead_letter: {$ref: "#/components/schemas/DeadLetter"}
    DeadLetter:
      type: object
      description: Why and when a message was set aside
      required: [reason, time]
      properties:
        reason: {type: string, enum: [read_denied, too_large, refused, unmapped, poison, damaged, operator, abandoned]}
        detail: {type: string, description: "More on the cause, such as its consumer's answer"}
        time: {type: string, format: date-time}
    Properties:
      type: object
      properties:
        payload_format_indicator: *integer
        message_expiry_interval: {type: integer, format: int64, description: The seconds that it has left}
        content_type: *string
        response_topic: *string
        correlation_data: *string
        correlation_data_encoding: *encoding
        subscription_identifiers: {type: array, items: *integer}
        user_properties:
          type: array
          items: {type: object, required: [key, value], properties: {key: *string, value: *string}}
        user_properties_truncated: {type: boolean, description: A list shows the first 64 KiB of them}
    Publication:
      type: object
      required: [topic]
      properties:
        topic: *string
        qos: {type: integer, minimum: 0, maximum: 2, description: By default 1}
        retain: *boolean
        properties: {$ref: "#/components/schemas/Properties"}
        payload_encoding: *encoding
        payload: *string
    TailLine:
      type: object
      required: [kind]
      properties:
        kind: {type: string, enum: [subscribed, message, gap, idle], description: At a gap messages have been passed over}
        time_ms: *integer
        message: {$ref: "#/components/schemas/Message"}
    Branch:
      type: object
      required: [name, topic, retained, below, below_capped]
      properties:
        name: {type: string, description: "The level, which may be empty"}
        topic: *string
        retained: {type: boolean, description: That very topic has a message}
        below: {type: integer, description: "The retained messages under it, up to 1,000"}
        below_capped: {type: boolean, description: There are more}
    Receiver:
      type: object
      required: [client_id, shared, filters, qos, connected, persistent, allowed, queued_messages]
      properties:
        client_id: *string
        shared: {type: boolean, description: It is a shared group}
        filters: {type: array, items: *string, description: Those that match}
        qos: *qos
        connected: *boolean
        persistent: *boolean
        allowed: {type: boolean, description: By the ACL}
        queued_messages: *integer
        node: *string
    Settings:
      type: object
      required: [node, restart_needed, crash_loss, items]
      properties:
        node: {type: string, description: Empty outside a cluster}
        restart_needed: *boolean
        crash_loss: *loss
        items: {type: array, items: {$ref: "#/components/schemas/Setting"}}
    Setting:
      type: object
      description: Values are as a file would have them, and empty for a secret
      required: [key, kind, value, running, default, source, applies, editable, locked, pending, secret, set, choices, min, max, "off"]
      properties:
        key: *string
        kind: {type: string, enum: [boolean, choice, integer, size, duration, text, list]}
        value: {type: string, description: "That is configured; of a list, a name for each item"}
        running: {type: string, description: That is in effect}
        default: *string
        source: {type: string, enum: [default, file, api, environment, flag, program]}
        applies: {type: string, enum: [at-once, restart]}
        editable: *boolean
        locked: {type: string, description: Why it is not editable}
        pending: {type: boolean, description: The value waits for a restart}
        secret: *boolean
        set: {type: boolean, description: "It is not empty, zero or false"}
        choices: *strings
        min: *string
        max: *string
        "off": {type: string, description: The word that turns it off}
    SettingsChange:
      type: object
      required: [changes]
      properties:
        changes: {type: object, additionalProperties: {type: string, nullable: true}, description: "A value for each key, or null to take back an earlier change"}
        accept_stranding: {type: boolean, description: Go ahead although something would be deleted or left behind}
    Preview:
      type: object
      required: [crash_loss, stranding, moving, at_once, after_restart]
      properties:
        crash_loss: *loss
        stranding: {type: string, description: "What would be deleted or left behind, if anything"}
        moving: {type: string, description: "Where the next start would move the store, if anywhere"}
        at_once: *strings
        after_restart: *strings
    RedisAddress:
      type: object
      properties:
        uri: {type: string, description: By default that of the settings}
        mode: {type: string, description: "The persistence.mode to test it for, or empty for unset; by default that of the settings"}
    RedisTest:
      type: object
      required: [ok, server, message, durability, can_lose, has_store]
      properties:
        ok: *boolean
        server: {type: string, description: "Its address, database and prefix"}
        message: *string
        durability: {type: string, description: Empty if it did not answer}
        can_lose: *string
        has_store: {type: boolean, description: A broker's keys are there already}
    ClientPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Client"}}
        next: &next {type: string, nullable: true, description: The path and query of the next page; null on the last}
        total: &total {type: integer, description: "The length of the whole list, where it is known"}
    QueuePage:
      type: object
      required: [items, next]
      properties: {items: {type: array, items: {$ref: "#/components/schemas/TrendingQueue"}}, next: *next, total: *total}
    MessagePage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Message"}}
        next: *next
        total: *total
    BridgePage:
      type: object
      required: [items, next]
      properties: {items: *bridges, next: *next, total: *total}
    BranchPage:
      type: object
      required: [items, next]
      properties: {items: {type: array, items: {$ref: "#/components/schemas/Branch"}}, next: *next, total: *total}
    ReceiverPage:
      type: object
      required: [items, next]
      properties: {items: {type: array, items: {$ref: "#/components/schemas/Receiver"}}, next: *next, total: *total}
