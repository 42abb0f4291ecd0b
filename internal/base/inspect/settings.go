package inspect

import (
	"context"
	"errors"
)

// ErrStrands is wrapped by the error for a change of settings that would delete something, or leave it behind.
var ErrStrands = errors.New("the change would lose data")

// Configurer is what an operator can do to one broker's settings.
type Configurer interface {
	Settings() Settings
	// Preview says what Change would do.
	Preview(Amendment) (Preview, error)
	// Change saves all of it or none, and applies what needs no restart.
	Change(context.Context, Amendment) (Settings, error)
	// TestRedis asks the server of a URI, or of the settings if that is empty, and writes nothing.
	// It judges that for a mode, or for that of the settings if it is nil.
	TestRedis(ctx context.Context, uri string, mode *string) (RedisTest, error)
}

// Amendment is a change of settings.
type Amendment struct {
	// Changes has values as for --set. Nil takes back an earlier change.
	Changes         map[string]*string
	AcceptStranding bool
}

// Settings is all of a broker's.
type Settings struct {
	Node          string    `json:"node"` // empty outside a cluster
	RestartNeeded bool      `json:"restart_needed"`
	CrashLoss     Loss      `json:"crash_loss"` // once they are all in effect
	Items         []Setting `json:"items"`
}

// Where a setting came from.
const (
	FromDefault     = "default"
	FromFile        = "file"
	FromAPI         = "api"
	FromEnvironment = "environment"
	FromFlag        = "flag"
	FromProgram     = "program"
)

// When a change of one takes effect.
const (
	AtOnce       = "at-once"
	AfterRestart = "restart"
)

// Setting is one of them. Its values are as a file would have them, and empty for a secret.
type Setting struct {
	Key      string   `json:"key"`
	Kind     string   `json:"kind"`
	Value    string   `json:"value"`   // that is configured
	Running  string   `json:"running"` // that is in effect
	Default  string   `json:"default"`
	Source   string   `json:"source"`
	Applies  string   `json:"applies"`
	Editable bool     `json:"editable"`
	Locked   string   `json:"locked"`  // why it is not
	Pending  bool     `json:"pending"` // the value waits for a restart
	Secret   bool     `json:"secret"`
	Set      bool     `json:"set"` // it is not empty, zero or false
	Choices  []string `json:"choices"`
	Min      string   `json:"min"`
	Max      string   `json:"max"`
	Off      string   `json:"off"` // the word that turns it off
}

// Preview is what a change of settings would mean.
type Preview struct {
	CrashLoss Loss   `json:"crash_loss"`
	Stranding string `json:"stranding"` // what it would delete or leave behind, if anything
	Moving    string `json:"moving"`    // where the next start would move the store, if anywhere
	// The keys whose values would change.
	AtOnce       []string `json:"at_once"`
	AfterRestart []string `json:"after_restart"`
}

// RedisTest is whether a Redis could hold the store.
type RedisTest struct {
	OK         bool   `json:"ok"`
	Server     string `json:"server"` // its address, database and prefix
	Message    string `json:"message"`
	Durability string `json:"durability"` // empty if it did not answer
	CanLose    string `json:"can_lose"`
	HasStore   bool   `json:"has_store"` // a broker's keys are there already
}
