package config

import (
	"cmp"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"
)

// keyError blames one setting, so that [Load] can say where it was given.
type keyError struct {
	key string
	err error
}

func (e keyError) Error() string { return e.key + ": " + e.err.Error() }

func blame(key, format string, args ...any) error {
	return keyError{key, fmt.Errorf(format, args...)}
}

// Validate reports the first setting that a broker could not run with. It looks
// at neither the network nor the disk.
func (c Config) Validate() error {
	all := settings("", &c)
	for i, rule := range c.Queues.Policies {
		key := itemKey("queues.policies", i)
		if rule.ClientID == "" {
			return blame(key+".client_id", `missing; write a client id, or a pattern like "sensor-*"`)
		}
		all = append(all, settings(key+".", &rule)...)
	}
	for _, s := range all {
		if err := s.checkTags(); err != nil {
			return keyError{s.key, err}
		}
	}
	switch {
	case c.DataDir == "" && c.Persistence.Enabled && c.Persistence.RedisURI == "":
		return blame("data_dir", "empty; name a directory, or set persistence.enabled: false")
	case c.Persistence.Mode == ModeBestEffort && c.Persistence.Enabled && c.Persistence.RedisURI == "":
		return blame("persistence.mode", "best-effort is only for a store in Redis; leave the mode unset, or use durable")
	case inHome(c.DataDir):
		return blame("data_dir", "only a shell expands the ~ in %s; write the full path", quote(c.DataDir))
	case inHome(c.DiskBuffer.Dir):
		return blame("disk_buffer.dir", "only a shell expands the ~ in %s; write the full path", quote(c.DiskBuffer.Dir))
	case c.DiskBuffer.MaxSize > 0 && c.DiskBuffer.Dir == "" && c.DataDir == "":
		return blame("disk_buffer.max_size", "the buffer has no directory; set disk_buffer.dir or data_dir")
	case c.Network.Driver == DriverEpoll && runtime.GOOS != "linux":
		return blame("network.driver", "epoll needs Linux; use auto or goroutine")
	case c.Limits.MaxKeepAlive%time.Second != 0:
		return blame("limits.max_keep_alive", "MQTT cannot announce %v; use whole seconds", c.Limits.MaxKeepAlive)
	}
	if err := cmp.Or(c.Admin.validate(), c.validateCluster()); err != nil {
		return err
	}
	if uri := c.Persistence.RedisURI; uri != "" {
		if _, err := ParseRedisURI(uri); err != nil {
			return keyError{"persistence.redis_uri", err}
		}
	}
	if uri := c.Persistence.MoveFrom; uri != "" {
		if _, err := ParseRedisURI(uri); err != nil {
			return keyError{"persistence.move_from", err}
		}
	}
	return cmp.Or(c.validateAuth(), c.validateBridges(), c.checkAddresses())
}

func (a Admin) validate() error {
	const unsendable = "cannot be sent in an HTTP header; use up to %d ASCII letters, digits and punctuation marks"
	switch {
	case a.Token != "" && !ValidToken(a.Token):
		return blame("admin.token", unsendable, maxTokenLength)
	case a.ReadToken != "" && !ValidToken(a.ReadToken):
		return blame("admin.read_token", unsendable, maxTokenLength)
	case a.ReadToken != "" && a.ReadToken == a.Token:
		return blame("admin.read_token", "the same as admin.token, so it could change anything; choose another")
	case a.CertFile != "" && a.KeyFile == "":
		return blame("admin.cert_file", "it has no key; set admin.key_file too")
	case a.CertFile == "" && a.KeyFile != "":
		return blame("admin.key_file", "it has no certificate; set admin.cert_file too")
	}
	for i, host := range a.AllowedHosts {
		if host == "" || strings.ContainsAny(host, ":/* ") {
			return blame(itemKey("admin.allowed_hosts", i), "%s is not a host name; write one like mqtt.example.com, with no scheme, port or *", quote(host))
		}
	}
	return nil
}

func inHome(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }

const maxTokenLength = 1024

// ValidToken reports whether token can guard the API.
func ValidToken(token string) bool {
	return token != "" && len(token) <= maxTokenLength &&
		!strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })
}

func itemKey(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

func (s setting) checkTags() error {
	if _, optional := s.tag.Lookup("unset"); optional && s.value.IsZero() {
		return nil
	}
	if oneof := s.choices(); s.value.Kind() == reflect.String && oneof != nil && !slices.Contains(oneof, s.text()) {
		last := len(oneof) - 1
		return fmt.Errorf("unknown value %s; use %s or %s", quote(s.text()), strings.Join(oneof[:last], ", "), oneof[last])
	}
	low, bounded := s.tag.Lookup("min")
	off, optional := s.tag.Lookup("zero")
	if !bounded || optional && s.value.IsZero() {
		return nil
	}
	high, capped := s.tag.Lookup("max")
	if n := s.value.Int(); n >= s.bound(low) && (!capped || n <= s.bound(high)) {
		return nil
	}
	allowed := "at least " + low
	if capped {
		allowed = low + " to " + high
	}
	if optional {
		allowed += ", or " + off
	}
	return fmt.Errorf("%s is out of range; use %s", s.text(), allowed)
}

// bound reads a min or max tag as a value of the setting's own type.
func (s setting) bound(text string) int64 {
	s.value = reflect.New(s.value.Type()).Elem()
	if err := s.set(text); err != nil {
		panic("config: bad bound on " + s.key + ": " + err.Error())
	}
	return s.value.Int()
}
