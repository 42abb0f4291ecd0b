package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A fileWalker copies a file's tree into settings. It descends only where the
// schema does, so YAML aliases can neither loop nor multiply.
type fileWalker struct {
	name    string
	origins map[string]string
	lines   map[string]int // where each key was first seen
}

func (l *loader) applyFile(name, text string) error {
	root, err := parse(name, text)
	if err != nil || root == nil {
		return err
	}
	w := fileWalker{name: name, origins: l.origins, lines: map[string]int{}}
	return w.section(l.settings, "", root)
}

func (w fileWalker) at(n *yaml.Node) string { return fmt.Sprintf("%s:%d", w.name, n.Line) }

// section applies the mapping n, whose keys continue prefix.
func (w fileWalker) section(all []setting, prefix string, n *yaml.Node) error {
	if n = resolve(n); isNull(n) {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		example := all[firstUnder(all, prefix)]
		return fmt.Errorf("%s: expected keys and values, found %s; write them like %q",
			w.at(n), describe(n), strings.TrimPrefix(example.key, prefix)+": …")
	}
	for pair := range slices.Chunk(n.Content, 2) {
		name, value := pair[0], pair[1]
		key := prefix + resolve(name).Value
		if first, seen := w.lines[key]; seen {
			return fmt.Errorf("%s: %s is already set on line %d; keep one of the two", w.at(name), key, first)
		}
		w.lines[key] = name.Line

		var err error
		if s, ok := find(all, key); ok {
			if !isNull(resolve(value)) {
				w.origins[key] = w.at(name)
			}
			err = w.setting(s, value)
		} else if firstUnder(all, key+".") >= 0 {
			err = w.section(all, key+".", value)
		} else {
			err = fmt.Errorf("%s: unknown key %s; did you mean %s?", w.at(name), quote(key), nearest(all, key, prefix == ""))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func firstUnder(all []setting, prefix string) int {
	return slices.IndexFunc(all, func(s setting) bool { return strings.HasPrefix(s.key, prefix) })
}

func (w fileWalker) setting(s setting, n *yaml.Node) error {
	switch n = resolve(n); {
	case isNull(n):
		return nil
	case s.value.Kind() == reflect.Slice:
		return w.list(s, n)
	case n.Kind != yaml.ScalarNode:
		return fmt.Errorf("%s: %s: found %s; write a single value", w.at(n), s.key, describe(n))
	}
	if err := s.set(n.Value); err != nil {
		return fmt.Errorf("%s: %s: %w", w.at(n), s.key, err)
	}
	return nil
}

func (w fileWalker) list(s setting, n *yaml.Node) error {
	if n.Kind != yaml.SequenceNode {
		return fmt.Errorf("%s: %s: found %s; write a list, in [ ] or with - before each item", w.at(n), s.key, describe(n))
	}
	if s.value.SetZero(); len(n.Content) == 0 {
		return nil
	}
	s.value.Set(reflect.MakeSlice(s.value.Type(), len(n.Content), len(n.Content)))
	for i, node := range n.Content {
		item := setting{key: itemKey(s.key, i), value: s.value.Index(i)}
		w.origins[item.key] = w.at(node)

		var err error
		switch p := item.value.Addr().Interface().(type) {
		case *Listener:
			err = w.listener(p, item.key, resolve(node))
		case *Rule:
			err = w.section(settings(item.key+".", p), item.key+".", node)
		case *Bridge:
			*p = DefaultBridge()
			err = w.section(settings(item.key+".", p), item.key+".", node)
		case *BridgeTopic:
			*p = DefaultBridgeTopic()
			err = w.section(settings(item.key+".", p), item.key+".", node)
		default:
			err = w.setting(item, node)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listener takes a bare address as well as a mapping.
func (w fileWalker) listener(l *Listener, key string, n *yaml.Node) error {
	l.Protocol = ProtocolTCP
	if n.Kind == yaml.ScalarNode && !isNull(n) {
		l.Address = strings.TrimSpace(n.Value)
		return nil
	}
	err := w.section(settings(key+".", l), key+".", n)
	l.Protocol = cmp.Or(strings.ToLower(l.Protocol), ProtocolTCP)
	return err
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	default:
		return quote(n.Value)
	}
}
