package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Sources are the places that settings come from. Each overrides those above
// it, key by key; a list is replaced whole.
type Sources struct {
	File    string   // a YAML or JSON file, or empty for none
	Environ []string // as from os.Environ
	Flags   []Flag
	Hook    Hook // becomes Auth.Hook
}

// Flag is one setting given on the command line.
type Flag struct {
	Name  string // for errors, like "--set"
	Key   string
	Value string
}

// Load applies the sources over [Default] and validates the result.
func Load(src Sources) (Config, error) {
	l, err := readSources(src)
	return l.Config, err
}

// A loader builds a Config and remembers where each value came from.
type loader struct {
	config   Config
	settings []setting         // point into config
	origins  map[string]string // key → "file:line", variable or flag
}

func newLoader() *loader {
	l := &loader{config: Default(), origins: map[string]string{}}
	l.settings = settings("", &l.config)
	return l
}

func (l *loader) set(s setting, origin, text string) error {
	if err := s.set(text); err != nil {
		return fmt.Errorf("%s: %s: %w", origin, s.key, err)
	}
	maps.DeleteFunc(l.origins, func(key, _ string) bool { return strings.HasPrefix(key, s.key+"[") })
	l.origins[s.key] = origin
	return nil
}

func (l *loader) applyFlags(flags []Flag) error {
	for _, f := range flags {
		if err := l.applyFlag(f); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) applyFlag(f Flag) error {
	s, ok := find(l.settings, f.Key)
	if !ok {
		return fmt.Errorf("%s: unknown key %s; did you mean %s?", f.Name, quote(f.Key), nearest(l.settings, f.Key, false))
	}
	return l.set(s, f.Name, f.Value)
}

const envPrefix = "HOLDFAST_"

// TokenVariable holds the token for the commands that call a running broker. It
// is not a setting: that is HOLDFAST_ADMIN__TOKEN.
const TokenVariable = envPrefix + "ADMIN_TOKEN"

// Variable returns the name of the environment variable that sets key.
func Variable(key string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "__"))
}

// applyEnviron shares its prefix with HOLDFAST_ADMIN_TOKEN and with what
// Kubernetes sets for a service named holdfast (HOLDFAST_PORT and many more).
// So an unknown name is a mistake only if it has a double underscore, or would
// be a setting if it had one.
func (l *loader) applyEnviron(environ []string) error {
	for _, entry := range slices.Sorted(slices.Values(environ)) {
		name, value, _ := strings.Cut(entry, "=")
		rest, ok := strings.CutPrefix(name, envPrefix)
		if !ok || name == TokenVariable {
			continue
		}
		key := strings.ToLower(strings.ReplaceAll(rest, "__", "."))
		if s, ok := find(l.settings, key); ok {
			if err := l.set(s, name, value); err != nil {
				return err
			}
			continue
		}
		flattened := func(s setting) bool { return strings.ReplaceAll(s.key, ".", "_") == key }
		if strings.Contains(rest, "__") || slices.ContainsFunc(l.settings, flattened) {
			return fmt.Errorf("unknown variable %s; did you mean %s?", quote(name), Variable(nearest(l.settings, key, false)))
		}
	}
	return nil
}

// inherit gives each rule the keys that it omits.
func (l *loader) inherit() {
	queues := &l.config.Queues
	defaults := settings("", &queues.Policy)
	for i := range queues.Policies {
		for j, s := range settings(itemKey("queues.policies", i)+".", &queues.Policies[i].Policy) {
			if _, given := l.origins[s.key]; !given {
				s.value.Set(defaults[j].value)
			}
		}
	}
}

func (l *loader) finish() (Config, error) {
	l.inherit()
	err := l.config.Validate()
	if err == nil {
		return l.config, nil
	}
	if bad, ok := errors.AsType[keyError](err); ok {
		// listeners[1].address may have come as listeners[1] or as listeners.
		for key := bad.key; key != ""; key = key[:max(0, strings.LastIndexAny(key, ".["))] {
			if origin, ok := l.origins[key]; ok {
				return Config{}, fmt.Errorf("%s: %w", origin, err)
			}
		}
	}
	return Config{}, err
}
