// Package config reads the broker's settings from a file, the environment and
// flags, and checks them.
//
// [Config] is the schema. A field's tags give its key and what it accepts:
//
//	key:"name"      the last part of the dotted key
//	min:"" max:""   inclusive bounds, written as a user would write them
//	oneof:"a b"     the only values of a string
//	unset:""        it may also be empty or zero, which leaves the choice to the broker
//	unlimited:"none" the word for [Unlimited], where zero is unset
//	zero:"none"     the word for a zero that turns the setting off
//	secret:""       the value appears in no error and is never printed
//	secret:"query"  nor is the query of this URL
//
// The fields of an embedded struct are keys of the struct that embeds it. Any other
// field without a key is no setting.
//
// Nothing that looks like a setting is ignored: a mistake is an error of one
// line that says where it is, what is wrong and what to write. The package
// keeps no state, so any goroutine may call it.
package config

import (
	"math"
	"path/filepath"
	"time"
)

// Config is every setting of a broker. Start from [Default].
type Config struct {
	DataDir     string      `key:"data_dir"`
	Listeners   []Listener  `key:"listeners"`
	Network     Network     `key:"network"`
	Admin       Admin       `key:"admin"`
	Auth        Auth        `key:"auth"`
	Persistence Persistence `key:"persistence"`
	Queues      Queues      `key:"queues"`
	Sessions    Sessions    `key:"sessions"`
	DiskBuffer  DiskBuffer  `key:"disk_buffer"`
	Limits      Limits      `key:"limits"`
	Cluster     Cluster     `key:"cluster"`
	Bridges     []Bridge    `key:"bridges"`
	Log         Log         `key:"log"`
}

// Network chooses how sockets are driven.
type Network struct {
	Driver string `key:"driver" oneof:"auto epoll goroutine"`
}

// The values of network.driver.
const (
	DriverAuto      = "auto"
	DriverEpoll     = "epoll"
	DriverGoroutine = "goroutine"
)

// Admin configures the HTTP endpoint. An empty address turns it off.
type Admin struct {
	Address string `key:"address"`
	// Token guards the API. If it is empty the broker generates one.
	Token string `key:"token" secret:""`
	// ReadToken, unless empty, admits a caller that may change nothing.
	ReadToken string `key:"read_token" secret:""`
	CertFile  string `key:"cert_file"`
	KeyFile   string `key:"key_file"`
	// AllowedHosts are the names under which what needs no token is served.
	AllowedHosts []string `key:"allowed_hosts"`
}

// TLS reports whether the endpoint speaks HTTPS.
func (a Admin) TLS() bool { return a.CertFile != "" }

// Persistence says what an acknowledgement waits for.
type Persistence struct {
	Enabled bool `key:"enabled"`
	// Mode is empty when it is unset. See [Persistence.DiskMode].
	Mode string `key:"mode" oneof:"durable super-durable best-effort" unset:""`
	// MaxQueuedWrites is how many messages may be acknowledged before they are stored.
	MaxQueuedWrites int `key:"max_queued_writes" min:"0" max:"1000000"`
	// RedisURI, unless empty, puts the store in Redis. See [ParseRedisURI].
	RedisURI string `key:"redis_uri" secret:""`
	// MoveFrom, unless empty, is the URI of a Redis from which a start brings the store.
	MoveFrom string `key:"move_from" secret:""`
	Index    string `key:"index" oneof:"disk memory"`
	MaxSize  Size   `key:"max_size" min:"4Mi" zero:"none"`
	MinFree  Size   `key:"min_free" min:"0"`
	// ScrubRate is the bytes of a store on disk that are checked in a second.
	ScrubRate Size `key:"scrub_rate" min:"64Ki"`
}

// The values of persistence.mode.
const (
	ModeDurable      = "durable"
	ModeSuperDurable = "super-durable"
	ModeBestEffort   = "best-effort" // only with Redis
)

// DiskMode returns the mode in force for a store in the data directory.
func (p Persistence) DiskMode() string {
	if p.Mode == ModeDurable {
		return ModeDurable
	}
	return ModeSuperDurable
}

// The values of persistence.index.
const (
	IndexDisk   = "disk"
	IndexMemory = "memory"
)

// Queues bounds the messages that wait for subscribers.
type Queues struct {
	MemoryLimit  Size          `key:"memory_limit" min:"64Ki" zero:"auto"`
	StallTimeout time.Duration `key:"stall_timeout" min:"1ms"`
	// Policy is for the queues that no rule matches. See [Queues.PolicyFor].
	Policy
	Policies []Rule `key:"policies"`
}

// Sessions bounds the life of sessions.
type Sessions struct {
	MaxExpiry time.Duration `key:"max_expiry" min:"1s" max:"49710d" zero:"none"` // MQTT counts it in 32 bits
}

// DiskBuffer is where queues that are not persisted spill. See [Config.BufferDir].
type DiskBuffer struct {
	MaxSize Size   `key:"max_size" min:"1Mi" zero:"off"`
	Dir     string `key:"dir"`
}

// BufferDir returns the directory of the disk buffer.
func (c Config) BufferDir() string {
	if c.DiskBuffer.Dir != "" {
		return c.DiskBuffer.Dir
	}
	return filepath.Join(c.DataDir, "buffer")
}

// Limits bounds what clients may ask of the broker. See [Limits.Within] for those that are auto.
type Limits struct {
	MaxPacketSize        Size          `key:"max_packet_size" min:"128" max:"256Mi"`
	MaxPartialBytes      Size          `key:"max_partial_bytes" min:"1" zero:"auto"`
	MaxRetainedBytes     Size          `key:"max_retained_bytes" min:"1" zero:"auto"`
	MaxWillBytes         Size          `key:"max_will_bytes" min:"1" zero:"auto"`
	MaxRouteBytes        Size          `key:"max_route_bytes" min:"1" zero:"auto"`
	MaxSessionBytes      Size          `key:"max_session_bytes" min:"1" zero:"auto"`
	MaxConnectionBytes   Size          `key:"max_connection_bytes" min:"64Ki" zero:"auto"`
	MaxConnections       int           `key:"max_connections" min:"1"`
	MaxSessions          int           `key:"max_sessions" min:"1"`
	MaxSubscriptions     int           `key:"max_subscriptions" min:"1"`
	MaxSubscriptionBytes Size          `key:"max_subscription_bytes" min:"1" max:"256Mi"` // of one session, which must fit a record of a backup
	MaxTopicDepth        int           `key:"max_topic_depth" min:"1"`
	MaxTopicAliases      int           `key:"max_topic_aliases" min:"0" max:"65535"`
	MaxInflight          int           `key:"max_inflight" min:"1" max:"16384"`
	ReceiveMaximum       int           `key:"receive_maximum" min:"1" max:"65535"`
	ConnectTimeout       time.Duration `key:"connect_timeout" min:"1ms"`
	MaxKeepAlive         time.Duration `key:"max_keep_alive" min:"1s" max:"65535s" zero:"none"` // zero: no cap
	// What one client may publish in a second.
	MaxPublishRate  int  `key:"max_publish_rate" min:"1" zero:"none"`
	MaxPublishBytes Size `key:"max_publish_bytes" min:"1" zero:"none"`
}

// Log configures the broker's own log lines.
type Log struct {
	Level  string `key:"level" oneof:"debug info warn error"`
	Format string `key:"format" oneof:"text json"`
}

// Unlimited is the value of a count that has been given no limit.
const Unlimited = math.MaxInt32

// Size is a number of bytes.
type Size int64

// Default returns the settings of a broker that was given none.
func Default() Config {
	return Config{
		DataDir:     "./holdfast-data",
		Listeners:   []Listener{{Address: "127.0.0.1:1883", Protocol: ProtocolTCP}},
		Network:     Network{Driver: DriverAuto},
		Admin:       Admin{Address: "127.0.0.1:18830"},
		Auth:        defaultAuth(),
		Persistence: Persistence{Enabled: true, Index: IndexDisk, MinFree: 256 << 20, ScrubRate: 2 << 20},
		Queues:      Queues{StallTimeout: time.Minute, Policy: Policy{WhenFull: Backpressure}},
		Limits: Limits{
			MaxPacketSize:        16 << 20,
			MaxConnections:       100_000,
			MaxSessions:          1_000_000,
			MaxSubscriptions:     10_000,
			MaxSubscriptionBytes: 16 << 20,
			MaxTopicDepth:        128,
			MaxTopicAliases:      64,
			MaxInflight:          1024,
			ReceiveMaximum:       1024,
			ConnectTimeout:       10 * time.Second,
		},
		Cluster: Cluster{ReplicaCount: 2, FailureTimeout: 2 * time.Second, RebuildAfter: 10 * time.Minute, ShedTime: 10 * time.Second, CopyRate: 32 << 20},
		Log:     Log{Level: "info", Format: "text"},
	}
}
