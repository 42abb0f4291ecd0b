package config

import (
	"errors"
	"io"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// WriteYAML writes every setting as a file that [Load] reads back as c, but
// for its secrets.
func (c Config) WriteYAML(w io.Writer) error {
	enc := yaml.NewEncoder(w)
	enc.SetIndent(2)
	return errors.Join(enc.Encode(setting{value: reflect.ValueOf(c)}.node()), enc.Close())
}

func (s setting) node() *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode}
	part, secret := s.tag.Lookup("secret")
	switch {
	case part == "query":
		public, _, cut := strings.Cut(s.text(), "?")
		if n = (setting{value: reflect.ValueOf(public)}).node(); cut {
			n.LineComment = "and a query, which is secret"
		}
	case secret:
		if n.Value = "null"; !s.value.IsZero() {
			n.LineComment = "set, but secret"
		}
	case s.value.Kind() == reflect.Struct:
		n.Kind = yaml.MappingNode
		for field, value := range s.value.Fields() {
			if field.Tag == "" && !field.Anonymous {
				continue
			}
			child := setting{tag: field.Tag, value: value}.node()
			if field.Anonymous {
				n.Content = append(n.Content, child.Content...)
			} else {
				n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: field.Tag.Get("key")}, child)
			}
		}
	case s.value.Kind() == reflect.Slice:
		n.Kind = yaml.SequenceNode
		for _, item := range s.value.Seq2() {
			n.Content = append(n.Content, setting{value: item}.node())
		}
	case s.value.Kind() == reflect.String:
		n.Tag, n.Value = "!!str", s.text() // the tag has "null" and "" quoted
		if !plain.MatchString(n.Value) {
			n.Style = yaml.DoubleQuotedStyle
		}
	case s.text() == "":
		n.Value = "null"
	default:
		n.Value = s.text()
	}
	return n
}

// plain matches strings that need no escapes.
var plain = regexp.MustCompile(`^[ -~]*$`)
