package mosquitto

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// maxOutput is the largest file that [config.Load] reads.
const maxOutput = 1 << 20

func (im *importer) render(source string) ([]byte, error) {
	var out bytes.Buffer
	comment := func(text string) { fmt.Fprintln(&out, strings.TrimSpace("# "+printable(text))) }
	comment("Imported from " + source)
	if im.leftOut > 0 {
		comment("")
		comment("INCOMPLETE:")
		for _, n := range im.notes {
			if n.leftOut {
				comment("- " + n.String())
			}
		}
	}
	comment("")
	comment("Compared with Mosquitto:")
	for _, remark := range im.remarks {
		comment("- " + remark)
	}
	out.WriteByte('\n')

	enc := yaml.NewEncoder(&out)
	enc.SetIndent(2)
	root := changes(reflect.ValueOf(im.settings), reflect.ValueOf(config.Default()))
	if err := errors.Join(enc.Encode(root), enc.Close()); err != nil {
		return nil, err
	}
	if out.Len() > maxOutput {
		return nil, fmt.Errorf("%s: the settings would be over %d MiB, which Holdfast does not read; import fewer bridges or topics", source, maxOutput>>20)
	}
	return out.Bytes(), nil
}

// changes returns the keys of a struct of settings whose values differ from those in base.
func changes(v, base reflect.Value) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for field, value := range v.Fields() {
		switch usual := base.FieldByIndex(field.Index); {
		case reflect.DeepEqual(value.Interface(), usual.Interface()):
		case field.Anonymous:
			n.Content = append(n.Content, changes(value, usual).Content...)
		default:
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: field.Tag.Get("key")}, node(value, usual))
		}
	}
	return n
}

// plain matches the strings that are left without quotes, unless YAML needs them.
var plain = regexp.MustCompile(`^[\w./][\w./:-]*$`)

func node(v, base reflect.Value) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode}
	switch value := v.Interface().(type) {
	case config.Listener:
		return changes(v, reflect.ValueOf(config.Listener{Protocol: config.ProtocolTCP}))
	case config.Bridge:
		return changes(v, reflect.ValueOf(config.DefaultBridge()))
	case config.BridgeTopic:
		n = changes(v, reflect.ValueOf(config.DefaultBridgeTopic()))
		n.Style = yaml.FlowStyle
	case string:
		if n.Tag, n.Value = "!!str", value; !plain.MatchString(value) {
			n.Style = yaml.DoubleQuotedStyle
		}
	case time.Duration:
		n.Value = duration(value)
	case bool, *bool, int, config.Size:
		n.Value = fmt.Sprint(reflect.Indirect(v))
	default:
		if v.Kind() == reflect.Struct {
			return changes(v, base)
		}
		n.Kind = yaml.SequenceNode
		for _, item := range v.Seq2() {
			n.Content = append(n.Content, node(item, reflect.Value{}))
		}
	}
	return n
}

// duration writes whole seconds in the largest unit that divides them.
func duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%ds", d/time.Second)
}

// printable escapes whatever could end a comment or steer a terminal.
func printable(text string) string {
	var b strings.Builder
	for text != "" {
		r, n := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:n]), `"`))
		}
		text = text[n:]
	}
	return b.String()
}
