package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// Layers are a broker's settings as they were read, with where each came from. Those that
// were saved through the API lie over the file, and under the environment and the flags.
// They are immutable.
type Layers struct {
	Config Config

	src     *Sources // nil for settings that a program made
	file    string
	saved   map[string]string
	origins map[string]string
	sources map[string]string // by key, for those that are not at their default
}

// Fixed returns the layers of settings that came from no source, and cannot be changed.
func Fixed(c Config) Layers {
	l := Layers{Config: c, sources: map[string]string{}}
	for _, key := range Changed(Default(), c) {
		l.sources[key] = inspect.FromProgram
	}
	return l
}

// ReadLayers is [Load], with the settings that are saved in the data directory. The
// sources must be valid without those too, so that each can always be taken back.
func ReadLayers(src Sources) (Layers, error) {
	l, err := readSources(src)
	if err != nil || l.Config.DataDir == "" {
		return l, err
	}
	if l.saved, err = readSaved(savedPath(l.Config.DataDir)); err != nil {
		return Layers{}, err
	}
	return l.resolve()
}

func readSources(src Sources) (l Layers, err error) {
	if l.src = &src; src.File != "" {
		if l.file, err = textfile.ReadFile(src.File, maxFileSize); err != nil {
			return Layers{}, err
		}
	}
	return l.resolve()
}

// Reread reads the same sources again.
func (l Layers) Reread() (Layers, error) {
	if l.src == nil {
		return l, nil
	}
	return ReadLayers(*l.src)
}

func (l Layers) resolve() (_ Layers, err error) {
	loader := newLoader()
	loader.config.Auth.Hook = l.src.Hook
	l.sources = map[string]string{}
	for _, layer := range []struct {
		source string
		apply  func() error
	}{
		{inspect.FromFile, func() error { return loader.applyFile(l.src.File, l.file) }},
		{inspect.FromAPI, func() error { return loader.applySaved(savedPath(l.Config.DataDir), l.saved) }},
		{inspect.FromEnvironment, func() error { return loader.applyEnviron(l.src.Environ) }},
		{inspect.FromFlag, func() error { return loader.applyFlags(l.src.Flags) }},
	} {
		before := maps.Clone(loader.origins)
		if err := layer.apply(); err != nil {
			return Layers{}, err
		}
		for key, origin := range loader.origins {
			if origin != before[key] {
				l.sources[key] = layer.source
			}
		}
	}
	l.origins = loader.origins
	l.Config, err = loader.finish()
	return l, err
}

func (l *loader) applySaved(path string, saved map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		if _, known := find(l.settings, key); known && !savable(key) {
			return fmt.Errorf("%s: %s does not belong here; move it to the settings file", path, key)
		}
		if err := l.applyFlag(Flag{path, key, saved[key]}); err != nil {
			return err
		}
	}
	return nil
}

// savable leaves out lists, and whatever says where the broker is or who may use it: a
// mistake there could lock out whoever must mend it.
func savable(key string) bool {
	section, _, _ := strings.Cut(key, ".")
	return key == "disk_buffer.max_size" ||
		key != "queues.policies" && key != "persistence.move_from" && slices.Contains([]string{"persistence", "queues", "sessions", "limits", "log"}, section)
}

// locked says why a setting cannot be changed through the API, or nothing if it can.
func (l Layers) locked(key string) string {
	switch clustered := l.Config.Cluster.Address != ""; {
	case l.src == nil:
		return "fixed by the program that runs the broker"
	case l.sources[key] == inspect.FromFlag:
		return "fixed by the flag " + l.origins[key]
	case l.sources[key] == inspect.FromEnvironment:
		return "fixed by the variable " + l.origins[key]
	case !savable(key):
		return "only the settings file can change it"
	case clustered && key == "persistence.enabled":
		return "fixed when the cluster was founded"
	case clustered && (key == "persistence.redis_uri" || key == "persistence.max_queued_writes"):
		return "not available in a cluster"
	case l.Config.DataDir == "":
		return "there is no data_dir in which to keep a change"
	}
	return ""
}

// maxSavedValue keeps the saved settings well within the size of a file that is read.
const maxSavedValue = 4 << 10

// With returns the layers with some changes to the saved settings. Nil takes one back.
func (l Layers) With(changes map[string]*string) (Layers, error) {
	if len(changes) == 0 {
		return l, nil
	}
	all, saved := settings("", new(Config)), map[string]string{}
	maps.Copy(saved, l.saved)
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		_, known := find(all, key)
		_, isSaved := saved[key]
		switch value := changes[key]; {
		case !known:
			return Layers{}, fmt.Errorf("unknown key %s; did you mean %s?", quote(key), nearest(all, key, false))
		case l.locked(key) != "" && (value != nil || !isSaved):
			return Layers{}, fmt.Errorf("%s cannot be changed here: %s", key, l.locked(key))
		case value == nil:
			delete(saved, key)
		case len(*value) > maxSavedValue:
			return Layers{}, fmt.Errorf("%s: longer than %d bytes", key, maxSavedValue)
		default:
			saved[key] = *value
		}
	}
	l.saved = saved
	next, err := l.resolve()
	if err != nil { // it is not in that file yet
		return Layers{}, errors.New(strings.TrimPrefix(err.Error(), savedPath(l.Config.DataDir)+": "))
	}
	return next, nil
}

// Saved returns the keys whose values are those saved through the API.
func (l Layers) Saved() []string {
	return slices.DeleteFunc(Keys(), func(key string) bool { return l.sources[key] != inspect.FromAPI })
}

// Describe lists every setting, for a broker that began with some and has since taken up
// the changes of those that apply at once.
func (l Layers) Describe(began Config, atOnce func(key string) bool) []inspect.Setting {
	defaults, running, changed := settings("", new(Default())), settings("", &began), Changed(began, l.Config)
	var all []inspect.Setting
	for i, s := range settings("", &l.Config) {
		_, secret := s.tag.Lookup("secret")
		d := inspect.Setting{
			Key: s.key, Kind: s.kind(), Value: s.shown(), Running: running[i].shown(), Default: defaults[i].shown(),
			Source: l.sources[s.key], Applies: inspect.AfterRestart, Locked: l.locked(s.key), Secret: secret, Set: !s.value.IsZero(),
			Choices: append([]string{}, s.choices()...), Min: s.tag.Get("min"), Max: s.tag.Get("max"), Off: s.tag.Get("zero"),
		}
		if d.Editable = d.Locked == ""; d.Source == "" {
			d.Source = inspect.FromDefault
		}
		if atOnce(s.key) {
			d.Applies, d.Running = inspect.AtOnce, d.Value
		} else {
			d.Pending = slices.Contains(changed, s.key)
		}
		all = append(all, d)
	}
	return all
}

// IsSecret reports whether a key's value must not be shown.
func IsSecret(key string) bool {
	s, _ := find(settings("", new(Config)), key)
	_, secret := s.tag.Lookup("secret")
	return secret
}

func (s setting) kind() string {
	switch s.value.Interface().(type) {
	case bool, *bool:
		return "boolean"
	case int:
		return "integer"
	case Size:
		return "size"
	case time.Duration:
		return "duration"
	}
	switch {
	case s.value.Kind() == reflect.Slice:
		return "list"
	case s.choices() != nil:
		return "choice"
	}
	return "text"
}

// shown is text with nothing secret in it, and with only a name for each item of a list.
func (s setting) shown() string {
	var names []string
	switch v := s.value.Interface().(type) {
	case time.Duration:
		return s.inLargestUnit(v)
	case []string:
		names = v
	case []Listener:
		for _, l := range v {
			names = append(names, l.Protocol+"://"+l.Address)
		}
	case []Rule:
		for _, r := range v {
			names = append(names, r.ClientID)
		}
	case []Bridge:
		for _, b := range v {
			names = append(names, b.Name)
		}
	default:
		if _, secret := s.tag.Lookup("secret"); !secret {
			return s.text()
		}
	}
	return strings.Join(names, ", ")
}

func (s setting) inLargestUnit(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d > 0 && d%unit.length == 0 {
			return fmt.Sprintf("%d%s", d/unit.length, unit.name)
		}
	}
	return s.text()
}
