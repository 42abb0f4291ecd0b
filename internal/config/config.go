// Package config reads the broker's settings from a file, the environment and
// flags, and checks them.
package config

import "time"

// Config is every setting of a broker. Start from [Default].
type Config struct {
	DataDir     string
	Listeners   []Listener
	Network     Network
	Admin       Admin
	Auth        Auth
	Persistence Persistence
	Queues      Queues
	Limits      Limits
	Log         Log
}

// Listener is an address on which the broker accepts MQTT clients.
type Listener struct {
	Address  string
	Protocol string
}

// Network chooses how sockets are driven.
type Network struct {
	Driver string
}

// The values of network.driver.
const (
	DriverAuto      = "auto"
	DriverEpoll     = "epoll"
	DriverGoroutine = "goroutine"
)

// Admin configures the HTTP endpoint. An empty address turns it off.
type Admin struct {
	Address string
}

// Auth says who may do what.
type Auth struct {
	// AllowAnonymous is nil when unset, which admits clients on loopback only.
	AllowAnonymous *bool
	DenySubscribe  []string
}

// Persistence says what an acknowledgement waits for.
type Persistence struct {
	Enabled bool
	Mode    string
}

// The values of persistence.mode.
const (
	ModeDurable      = "durable"
	ModeSuperDurable = "super-durable"
)

// Queues bounds the messages that wait for subscribers.
type Queues struct {
	MemoryLimit  Size
	StallTimeout time.Duration
}

// Limits bounds what clients may ask of the broker.
type Limits struct {
	MaxPacketSize    Size
	MaxPartialBytes  Size
	MaxRetainedBytes Size
	MaxWillBytes     Size
	MaxConnections   int
	MaxSessions      int
	MaxSubscriptions int
	MaxTopicDepth    int
	MaxTopicAliases  int
	MaxInflight      int
	ReceiveMaximum   int
	ConnectTimeout   time.Duration
	MaxKeepAlive     time.Duration // zero: no cap
}

// Log configures the broker's own log lines.
type Log struct {
	Level  string
	Format string
}

// Size is a number of bytes.
type Size int64

// Default returns the settings of a broker that was given none.
func Default() Config {
	return Config{
		DataDir:     "./holdfast-data",
		Listeners:   []Listener{{Address: "127.0.0.1:1883", Protocol: "tcp"}},
		Network:     Network{Driver: DriverAuto},
		Admin:       Admin{Address: "127.0.0.1:18830"},
		Persistence: Persistence{Enabled: true, Mode: ModeDurable},
		Queues:      Queues{MemoryLimit: 256 << 20, StallTimeout: time.Minute},
		Limits: Limits{
			MaxPacketSize:    16 << 20,
			MaxPartialBytes:  64 << 20,
			MaxRetainedBytes: 512 << 20,
			MaxWillBytes:     128 << 20,
			MaxConnections:   100_000,
			MaxSessions:      1_000_000,
			MaxSubscriptions: 10_000,
			MaxTopicDepth:    128,
			MaxTopicAliases:  64,
			MaxInflight:      1024,
			ReceiveMaximum:   1024,
			ConnectTimeout:   10 * time.Second,
		},
		Log: Log{Level: "info", Format: "text"},
	}
}
