package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const maxFileSize = 1 << 20

// parse turns a file into a tree with line numbers, which is nil if the file holds nothing.
// A file named *.json is JSON, and any other is YAML.
func parse(name, text string) (*yaml.Node, error) {
	// The JSON parser would quietly change such bytes, and the YAML parser names no line.
	if i := strings.IndexFunc(text, func(r rune) bool { return r == utf8.RuneError || r == 0 }); i >= 0 {
		return nil, fmt.Errorf("%s:%d: not UTF-8 text; save the file as UTF-8", name, lineAt(text, i))
	}
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if strings.EqualFold(filepath.Ext(name), ".json") {
		return parseJSON(name, text)
	}
	return parseYAML(name, text)
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

func parseYAML(name, text string) (*yaml.Node, error) {
	dec := yaml.NewDecoder(strings.NewReader(text))
	var root *yaml.Node
	for {
		var doc yaml.Node
		switch err := dec.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, invalidYAML(name, err)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second YAML document; remove the --- and merge the two", name, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// invalidYAML puts the parser's error in the form of the others.
func invalidYAML(name string, err error) error {
	match := yamlError.FindStringSubmatch(err.Error())
	line, problem := match[1], match[2]
	if line != "" {
		name += ":" + line
	}
	if strings.HasPrefix(problem, "unknown anchor") { // the parser quotes the value, which may be a secret
		problem = "a value that starts with * is an alias unless it is in quotes"
	}
	// The parser may name the line on which the enclosing block began.
	return fmt.Errorf("%s: not valid YAML: %s; from there on, check the indentation (spaces, never tabs), "+
		"the plain space after each colon and the quotes, or name the file *.json if it is JSON", name, clip(problem))
}

func parseJSON(name, text string) (*yaml.Node, error) {
	// Unmarshal finds every syntax error, and bounds the depth of the recursion below.
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return nil, fmt.Errorf("%s:%d: not valid JSON: %w; check commas, quotes and brackets, or use YAML for comments",
			name, lineAt(text, max(0, int(bad.Offset)-1)), bad)
	}
	r := jsonReader{dec: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	r.dec.UseNumber()
	return r.node()
}

// A jsonReader keeps what decoding into a map would lose: lines and repeated keys.
type jsonReader struct {
	dec    *json.Decoder
	text   string
	offset int64
	line   int // of offset
}

func (r *jsonReader) node() (*yaml.Node, error) {
	token, err := r.dec.Token()
	if err != nil {
		return nil, err
	}
	end := r.dec.InputOffset()
	r.line += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end

	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: r.line}
	switch token := token.(type) {
	case nil:
		n.Tag = "!!null"
	case bool:
		n.Value = strconv.FormatBool(token)
	case json.Number:
		n.Value = token.String()
	case string:
		n.Value = token
	case json.Delim:
		n.Kind, n.Tag = yaml.MappingNode, "!!map"
		if token == '[' {
			n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
		}
		for r.dec.More() {
			child, err := r.node()
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.dec.Token() // the closing bracket
	}
	return n, err
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
