package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
)

// A setting is one leaf of a [Config].
type setting struct {
	key   string
	tag   reflect.StructTag
	value reflect.Value // addressable
}

// settings lists the leaves of the struct that ptr points to, in the order of
// their declaration, with prefix before each key.
func settings(prefix string, ptr any) []setting {
	var all []setting
	for field, value := range reflect.ValueOf(ptr).Elem().Fields() {
		key := prefix + field.Tag.Get("key")
		switch {
		case field.Anonymous:
			all = append(all, settings(prefix, value.Addr().Interface())...)
		case key == prefix: // no setting
		case value.Kind() == reflect.Struct:
			all = append(all, settings(key+".", value.Addr().Interface())...)
		default:
			all = append(all, setting{key, field.Tag, value})
		}
	}
	return all
}

func find(all []setting, key string) (setting, bool) {
	i := slices.IndexFunc(all, func(s setting) bool { return s.key == key })
	if i < 0 {
		return setting{}, false
	}
	return all[i], true
}

// Keys returns the dotted key of every setting.
func Keys() []string {
	var keys []string
	for _, s := range settings("", new(Config)) {
		keys = append(keys, s.key)
	}
	return keys
}

// Choices returns the values that key takes, or nil if they are not a short list.
func Choices(key string) []string {
	s, ok := find(settings("", new(Config)), key)
	if !ok {
		return nil
	}
	return s.choices()
}

// Changed returns the keys whose values differ between a and b.
func Changed(a, b Config) []string {
	var keys []string
	others := settings("", &b)
	for i, s := range settings("", &a) {
		bothEmpty := s.value.Kind() == reflect.Slice && s.value.Len()+others[i].value.Len() == 0
		if !bothEmpty && !reflect.DeepEqual(s.value.Interface(), others[i].value.Interface()) {
			keys = append(keys, s.key)
		}
	}
	return keys
}

func (s setting) choices() []string {
	switch s.value.Interface().(type) {
	case bool, *bool:
		return []string{"true", "false"}
	}
	if oneof, ok := s.tag.Lookup("oneof"); ok {
		return strings.Fields(oneof)
	}
	return nil
}

// set parses text into the setting. Lists are comma-separated. Bounds are left
// to [Config.Validate], which also sees values that were never text.
func (s setting) set(text string) (err error) {
	text = strings.TrimSpace(text)
	if s.meansZero(text) {
		s.value.SetZero()
		return nil
	}
	switch p := s.value.Addr().Interface().(type) {
	case *string:
		*p = text
		if s.choices() != nil {
			*p = strings.ToLower(text)
		}
	case *bool:
		*p, err = parseBool(text)
	case **bool:
		*p = new(bool)
		**p, err = parseBool(text)
	case *int:
		*p, err = s.parseCount(text)
	case *Size:
		*p, err = ParseSize(text)
	case *time.Duration:
		*p, err = ParseDuration(text)
	case *[]string:
		*p = splitList(text)
	case *[]Listener:
		*p = nil
		for _, address := range splitList(text) {
			*p = append(*p, Listener{Address: address, Protocol: ProtocolTCP})
		}
	case *[]Rule, *[]Bridge:
		if s.value.SetZero(); text != "" {
			err = fmt.Errorf("only a settings file can hold %s; give one with --config", lastPart(s.key))
		}
	default:
		panic("config: no parser for " + s.key)
	}
	return err
}

// meansZero reports whether text is the setting's word for zero. Of those, none and off are
// the same, but neither is auto.
func (s setting) meansZero(text string) bool {
	word, ok := s.tag.Lookup("zero")
	if word == "auto" {
		return strings.EqualFold(text, word)
	}
	return ok && (strings.EqualFold(text, "none") || strings.EqualFold(text, "off"))
}

// text is the inverse of set for a setting that is not a list. It is empty for
// one that is unset.
func (s setting) text() string {
	if word, ok := s.tag.Lookup("zero"); ok && s.value.IsZero() {
		return word
	}
	switch v := s.value.Interface().(type) {
	case *bool:
		if v == nil {
			return ""
		}
		return strconv.FormatBool(*v)
	case int:
		if word, ok := s.tag.Lookup("unlimited"); ok && v == Unlimited {
			return word
		} else if ok && v == 0 {
			return ""
		}
		return strconv.Itoa(v)
	case time.Duration:
		return formatDuration(v)
	default:
		return fmt.Sprint(v)
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is not a boolean; write true or false", quote(text))
}

// parseCount is parseInt, with the words of a count that may be unset or unlimited.
func (s setting) parseCount(text string) (int, error) {
	word, ok := s.tag.Lookup("unlimited")
	switch {
	case !ok:
		return parseInt(text)
	case text == "":
		return 0, nil
	case strings.EqualFold(text, word), strings.EqualFold(text, "off"):
		return Unlimited, nil
	}
	n, err := parseInt(text)
	if err == nil && n < 1 {
		err = fmt.Errorf("%d is out of range; use at least 1, or %s", n, word)
	}
	return n, err
}

func parseInt(text string) (int, error) {
	// Some programs write every JSON number with a point.
	n, err := strconv.Atoi(strings.ReplaceAll(strings.TrimSuffix(text, ".0"), "_", ""))
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%s has too many digits; use a smaller number", quote(text))
	case err != nil:
		return 0, fmt.Errorf("%s is not a whole number; write digits only, like 1000", quote(text))
	}
	return n, nil
}

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// nearest returns the key, or the section, that unknown most resembles. A key
// with the right name in the wrong section counts as one slip.
func nearest(all []setting, unknown string, sections bool) string {
	unknown = strings.ToLower(clip(unknown))
	var best string
	var least int
	consider := func(key string) {
		d := levenshtein.ComputeDistance(unknown, key)
		if lastPart(key) == lastPart(unknown) {
			d = min(d, 1)
		}
		if best == "" || d < least {
			best, least = key, d
		}
	}
	for _, s := range all {
		consider(s.key)
		if section, _, ok := strings.Cut(s.key, "."); ok && sections {
			consider(section)
		}
	}
	return best
}

func lastPart(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }

// quote makes a user's text safe and short enough for an error of one line.
func quote(text string) string { return strconv.Quote(clip(text)) }

func clip(text string) string {
	const limit = 80
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
