package config

import (
	"cmp"
	"errors"
	"math"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
)

// Bridge is a connection to another broker. Start from [DefaultBridge].
type Bridge struct {
	// Name tells bridges apart. A bridge's queue goes by it.
	Name string `key:"name"`
	// URL is scheme://host[:port][/path], with mqtt, mqtts, ws or wss for the scheme.
	URL             string `key:"url" secret:"query"`
	ProtocolVersion string `key:"protocol_version" oneof:"5 3.1.1"`
	// ClientID is what the remote knows it by. If it is empty, one is made and kept.
	ClientID     string `key:"client_id"`
	Username     string `key:"username"`
	Password     string `key:"password" secret:""`
	PasswordFile string `key:"password_file"`

	// CAFile, unless empty, is trusted in place of the system's authorities.
	CAFile     string   `key:"ca_file"`
	CertFile   string   `key:"cert_file"`
	KeyFile    string   `key:"key_file"`
	ServerName string   `key:"server_name"`
	ALPN       []string `key:"alpn"`

	KeepAlive time.Duration `key:"keep_alive" min:"1s" max:"65535s"`
	// CleanStart has the remote keep nothing between connections. The local queue is kept.
	CleanStart bool `key:"clean_start"`
	// SessionExpiry is how long an MQTT 5 remote is asked to keep the session.
	SessionExpiry time.Duration `key:"session_expiry" min:"1s" max:"49710d" zero:"none"`
	// TryPrivate tells an MQTT 3.1.1 remote that this is a bridge, as Mosquitto's do.
	TryPrivate bool          `key:"try_private"`
	MinBackoff time.Duration `key:"min_backoff" min:"1ms"`
	MaxBackoff time.Duration `key:"max_backoff" min:"1ms"`

	// The remote's limits, where it does not announce them or announces more.
	MaxInflight   int  `key:"max_inflight" min:"1" max:"16384"`
	MaxPacketSize Size `key:"max_packet_size" min:"128" max:"256Mi" zero:"none"`
	MaxRate       int  `key:"max_rate" min:"1" zero:"none"` // messages a second
	Retain        bool `key:"retain"`                       // whether it takes the retain flag

	Topics []BridgeTopic `key:"topics"`
}

// BridgeTopic is some topics that cross a bridge: those that match LocalPrefix+Filter
// here, and RemotePrefix+Filter there. Filter is empty if the prefixes are whole topics.
type BridgeTopic struct {
	Filter       string `key:"filter"`
	Direction    string `key:"direction" oneof:"out in both"`
	QoS          int    `key:"qos" min:"0" max:"2"`
	LocalPrefix  string `key:"local_prefix"`
	RemotePrefix string `key:"remote_prefix"`
}

// The values of a bridge's protocol_version.
const (
	MQTT5   = "5"
	MQTT311 = "3.1.1"
)

// The values of a bridged topic's direction.
const (
	Out  = "out"
	In   = "in"
	Both = "both"
)

// DefaultBridge returns the keys that an item of bridges may omit.
func DefaultBridge() Bridge {
	return Bridge{
		ProtocolVersion: MQTT5,
		KeepAlive:       30 * time.Second,
		TryPrivate:      true,
		MinBackoff:      time.Second,
		MaxBackoff:      30 * time.Second,
		MaxInflight:     256,
		Retain:          true,
	}
}

// DefaultBridgeTopic returns the keys that an item of a bridge's topics may omit.
func DefaultBridgeTopic() BridgeTopic { return BridgeTopic{Direction: Out, QoS: 1} }

// UsesTLS reports whether the bridge's URL asks for TLS.
func (b Bridge) UsesTLS() bool {
	scheme, _, _ := strings.Cut(strings.ToLower(b.URL), ":")
	return scheme == "mqtts" || scheme == "wss"
}

var bridgeName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

func (c Config) validateBridges() error {
	for i, b := range c.Bridges {
		key := itemKey("bridges", i)
		if err := b.validate(key, c.Limits); err != nil {
			return err
		}
		for j, other := range c.Bridges[:i] {
			switch {
			case other.Name == b.Name:
				return blame(key+".name", "%s is also the name of bridges[%d]; give each its own", quote(b.Name), j)
			case other.URL == b.URL && other.ClientID == b.ClientID && b.ClientID != "":
				return blame(key+".client_id", "bridges[%d] uses it at the same url, so each would displace the other; give each its own", j)
			}
		}
	}
	return nil
}

func (b Bridge) validate(key string, limits Limits) error {
	if err := checkItem(key, &b); err != nil {
		return err
	}
	if err := checkBridgeURL(b.URL); err != nil {
		return keyError{key + ".url", err}
	}
	for _, s := range settings(key+".", &b) {
		if s.value.Kind() == reflect.String && !isMQTTString(s.value.String()) {
			return blame(s.key, "MQTT cannot carry it; use up to 65535 bytes of UTF-8, without U+0000")
		}
	}
	switch {
	case !bridgeName.MatchString(b.Name):
		return blame(key+".name", "%s is not a name; use 1 to 64 letters, digits, dots, dashes and underscores", quote(b.Name))
	case b.Password != "" && b.PasswordFile != "":
		return blame(key+".password_file", "password is set too; keep one of the two")
	case b.Username == "" && b.Password+b.PasswordFile != "" && b.ProtocolVersion == MQTT311: // 3.1.1 [MQTT-3.1.2-22]
		return blame(key+".username", "missing; MQTT 3.1.1 sends no password without one")
	case (b.CertFile == "") != (b.KeyFile == ""):
		return blame(key, "has only one of cert_file and key_file; give both, or neither")
	case !b.UsesTLS() && (b.CAFile+b.CertFile+b.ServerName != "" || len(b.ALPN) > 0):
		return blame(key+".url", "the bridge has TLS settings that this would not use; write mqtts:// or wss://")
	case b.KeepAlive%time.Second != 0:
		return blame(key+".keep_alive", "MQTT cannot announce %v; use whole seconds", b.KeepAlive)
	case b.MaxBackoff < b.MinBackoff:
		return blame(key+".max_backoff", "%v is less than min_backoff; use at least %v", b.MaxBackoff, b.MinBackoff)
	case len(b.Topics) == 0:
		return blame(key+".topics", `empty; give at least one, like {filter: "sensors/#"}`)
	}
	for i, t := range b.Topics {
		if err := t.validate(itemKey(key+".topics", i), limits); err != nil {
			return err
		}
	}
	return nil
}

// checkBridgeURL quotes none of the URL, as a mistake can put a password in any part.
func checkBridgeURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Fragment != "" || !slices.Contains([]string{"mqtt", "mqtts", "ws", "wss"}, u.Scheme):
		return errors.New("not a broker's URL; write mqtt://host:port, or the same with mqtts, ws or wss")
	case strings.Contains(text, "@"):
		return errors.New("holds credentials; move them to username and password")
	case strings.HasPrefix(u.Scheme, "mqtt") && (strings.Trim(u.Path, "/") != "" || u.RawQuery != ""):
		return errors.New("only ws and wss take a path; end it after the port")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return errors.New("has a bad port; use 1 to 65535")
	}
	return nil
}

func (t BridgeTopic) validate(key string, limits Limits) error {
	if err := checkItem(key, &t); err != nil {
		return err
	}
	if t.Filter == "" && (t.LocalPrefix == "" || t.RemotePrefix == "") {
		return blame(key+".filter", "missing; write a topic filter, in quotes if it starts with #")
	}
	for _, side := range []struct {
		key, prefix string
		depth       int
	}{{".local_prefix", t.LocalPrefix, limits.MaxTopicDepth}, {".remote_prefix", t.RemotePrefix, math.MaxInt}} {
		filter := side.prefix + t.Filter
		switch err := topic.CheckFilter(filter, side.depth); {
		case strings.ContainsAny(side.prefix, "+#"):
			return blame(key+side.key, "%s has a wildcard; move it to the filter", quote(side.prefix))
		case err != nil:
			return blame(key+".filter", "%s: %w; write a filter like a/+/b or a/#, and end a prefix with /", quote(filter), err)
		case !isMQTTString(filter):
			return blame(key+".filter", "MQTT cannot carry it; use up to 65535 bytes of UTF-8, without U+0000")
		case strings.HasPrefix(filter, "$share/"):
			return blame(key+".filter", "%s is a shared subscription, which a bridge cannot map; name the topics themselves", quote(filter))
		}
	}
	return nil
}

// checkItem holds a list's item to the tags of its fields.
func checkItem(key string, item any) error {
	for _, s := range settings(key+".", item) {
		if err := s.checkTags(); err != nil {
			return keyError{s.key, err}
		}
	}
	return nil
}

func isMQTTString(s string) bool {
	return len(s) <= math.MaxUint16 && utf8.ValidString(s) && !strings.ContainsRune(s, 0)
}
