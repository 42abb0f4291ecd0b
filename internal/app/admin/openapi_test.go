package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

type schema struct {
	Ref                       string `json:"$ref"`
	Type                      string
	Nullable                  bool
	Required                  []string
	Properties                map[string]schema
	AllOf                     []schema
	Items                     *schema
	Minimum, Maximum, Default int64
	Enum                      []string
	MaxLength                 int
}

type openAPI struct {
	Paths map[string]map[string]struct {
		Parameters  []schema
		RequestBody struct {
			Content map[string]struct{ Schema schema }
		}
		Responses map[string]struct {
			Content map[string]struct{ Schema schema }
		}
	}
	Components struct {
		Schemas    map[string]schema
		Parameters map[string]struct {
			Name     string
			Required bool
			Schema   schema
		}
	}
}

func target(s schema) string { return s.Ref[strings.LastIndexByte(s.Ref, '/')+1:] }

// resolve follows references and merges allOf.
func (d *openAPI) resolve(s schema) schema {
	if s.Ref != "" {
		return d.resolve(d.Components.Schemas[target(s)])
	}
	if s.AllOf != nil {
		s.Properties = map[string]schema{}
	}
	for _, part := range s.AllOf {
		part = d.resolve(part)
		s.Type, s.Required = part.Type, slices.Concat(s.Required, part.Required)
		maps.Copy(s.Properties, part.Properties)
	}
	return s
}

// compare reports where a schema differs from the JSON of a Go type.
func (d *openAPI) compare(t *testing.T, where string, s schema, typ reflect.Type) {
	if s = d.resolve(s); typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if typ == reflect.TypeFor[time.Time]() {
		typ = reflect.TypeFor[string]()
	}
	want := "integer"
	switch typ.Kind() {
	case reflect.String:
		want = "string"
	case reflect.Bool:
		want = "boolean"
	case reflect.Float64:
		want = "number"
	case reflect.Map:
		want = "object"
	case reflect.Slice:
		want = "array"
		d.compare(t, where+"[]", *s.Items, typ.Elem())
	case reflect.Struct:
		want = "object"
		fields := slices.DeleteFunc(reflect.VisibleFields(typ), func(f reflect.StructField) bool { return f.Anonymous })
		if len(fields) != len(s.Properties) {
			t.Errorf("%s: %d properties for %d fields", where, len(s.Properties), len(fields))
		}
		for _, field := range fields {
			name, optional := strings.CutSuffix(field.Tag.Get("json"), ",omitempty")
			if slices.Contains(s.Required, name) == optional || s.Properties[name].Nullable != (field.Type.Kind() == reflect.Pointer && !optional) {
				t.Errorf("%s.%s: wrongly required or nullable", where, name)
			}
			d.compare(t, where+"."+name, s.Properties[name], field.Type)
		}
	}
	if s.Type != want {
		t.Errorf("%s: type %q, want %q", where, s.Type, want)
	}
}

func TestOpenAPIAndManualDescribeTheRoutes(t *testing.T) {
	e := serve(t, newFakeBroker(), Options{})
	_, text := e.do(http.MethodGet, Prefix+"/openapi.json")
	d := decode[openAPI](t, text)
	manual, err := os.ReadFile("../../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	types := map[string]any{
		"Overview": inspect.Overview{}, "Cluster": inspect.Cluster{}, "ClientDetail": ClientDetail{}, "Change": Change{}, "Message": Message{}, "Failure": Failure{},
		"Identity": Identity{}, "LoginCode": LoginCode{}, "Login": Login{}, "Ticket": Ticket{},
		"History": History{}, "TrendingQueue": Queue{}, "TailLine": TailLine{}, "Publication": Publication{},
		"BridgePage": Page[inspect.Bridge]{}, "BranchPage": Page[inspect.Branch]{}, "ReceiverPage": Page[inspect.Receiver]{},
		"Settings": inspect.Settings{}, "SettingsChange": SettingsChange{}, "Preview": inspect.Preview{},
		"RedisAddress": RedisAddress{}, "RedisTest": inspect.RedisTest{},
		"Verdict": inspect.Verdict{}, "Recovery": inspect.Recovery{},
		"ClientPage": Page[inspect.Client]{}, "QueuePage": Page[Queue]{}, "MessagePage": Page[Message]{},
	}
	for name, value := range types {
		d.compare(t, name, d.Components.Schemas[name], reflect.TypeOf(value))
	}

	for _, route := range routes {
		name, method := route.method+" "+route.path, strings.ToLower(route.method)
		if !strings.Contains(string(manual), "|`"+name+"`|") {
			t.Errorf("%s is not in the manual", name)
		}
		operation := d.Paths[route.path][method]
		delete(d.Paths[route.path], method)
		var described []parameter
		for _, ref := range operation.Parameters {
			p := d.Components.Parameters[target(ref)]
			described = append(described, parameter{p.Name, p.Required, p.Schema.Minimum, p.Schema.Maximum, p.Schema.Default, strings.Join(p.Schema.Enum, " "), p.Schema.MaxLength})
		}
		if !slices.Equal(described, route.parameters) {
			t.Errorf("%s takes %v, described as %v", name, route.parameters, described)
		}

		if _, takesBody := exampleBodies[name]; takesBody != (types[target(operation.RequestBody.Content["application/json"].Schema)] != nil) {
			t.Errorf("%s: its body is wrongly described", name)
		}

		response := e.open(route.method, example(route.path, route.parameters))
		content, ok := operation.Responses[fmt.Sprint(response.StatusCode)].Content[response.Header.Get("Content-Type")]
		if !ok {
			t.Errorf("%s: %s with %v is not described", name, response.Status, response.Header)
		}
		if value, ok := types[target(content.Schema)]; ok {
			dec := json.NewDecoder(response.Body)
			dec.DisallowUnknownFields()
			if err := dec.Decode(reflect.New(reflect.TypeOf(value)).Interface()); err != nil {
				t.Errorf("%s does not answer with %s: %v", name, target(content.Schema), err)
			}
		}
		response.Body.Close()
	}
	for path, methods := range d.Paths {
		for method := range methods {
			t.Errorf("%s %s is described but not served", method, path)
		}
	}
}
