package compat

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// brokersOfEachKind have every metric between them: one is a cluster, and the other is
// on Redis and has a bridge to it.
func brokersOfEachKind(t *testing.T) []*rig.Broker {
	address := redistest.FreeAddr(t)
	node := rig.Serve(t, "admin.token=sesame", "cluster.node_name=n1", "cluster.address="+address, "cluster.peers="+address, "cluster.secret=only for this test")
	node.Command("ready", "--wait")

	file := filepath.Join(t.TempDir(), "holdfast.yaml")
	rig.Must(t, os.WriteFile(file, []byte("bridges: [{name: b, url: 'mqtt://"+node.Address+"', topics: [{filter: a}]}]"), 0o600))
	bridged := rig.New(t)
	bridged.Process = rig.Run(t, rig.Binary(t), "serve", "--config", file, "--data-dir", bridged.DataDir,
		"--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--set", rig.OnRedis(rig.Redis(t)))
	bridged.AwaitListening()
	return []*rig.Broker{node, bridged}
}

// variable are the labels whose values come from a site, and not from Holdfast.
var variable = []string{"version", "bridge", "level"}

func metricNames(brokers []*rig.Broker) (names []string) {
	for _, b := range brokers {
		for name, family := range b.Metrics() {
			if !strings.HasPrefix(name, "holdfast_") {
				continue
			}
			for _, series := range family.GetMetric() {
				words := []string{"metric", name, strings.ToLower(family.GetType().String())}
				names = append(names, strings.Join(words, " "))
				for _, label := range series.GetLabel() {
					value := "=" + label.GetValue()
					if slices.Contains(variable, label.GetName()) {
						value = ""
					}
					names = append(names, strings.Join(append(words, label.GetName()+value), " "))
				}
			}
		}
	}
	return names
}

// routeNames has the routes, their parameters, and the fields that they take and give.
// The tests of package admin hold the OpenAPI document to the code.
func routeNames(t *testing.T, b *rig.Broker) (names []string) {
	for _, path := range []string{"/", "/healthz", "/readyz", "/safe-to-stop", "/metrics"} {
		if status, _ := b.Get(path); status != http.StatusNotFound {
			names = append(names, "route "+path+" GET")
		}
	}
	var doc openAPI
	_, text := b.Get("/api/v1/openapi.json")
	rig.Must(t, json.Unmarshal([]byte(text), &doc))
	for path, methods := range doc.at(doc, "paths") {
		for method, operation := range doc.at(methods) {
			route := "route /api/v1" + path + " " + strings.ToUpper(method)
			names = append(names, route)
			for _, parameter := range list(doc.at(operation)["parameters"]) {
				names = append(names, route+" ?"+doc.at(parameter)["name"].(string))
			}
			for _, body := range doc.at(operation, "requestBody", "content") {
				names = append(names, doc.fields(route+" takes ", doc.at(body, "schema"))...)
			}
			for _, body := range doc.at(operation, "responses", "200", "content") {
				names = append(names, doc.fields(route+" gives ", doc.at(body, "schema"))...)
			}
		}
	}
	return names
}

type openAPI map[string]any

// at follows keys, and any references, to an object. It is nil if there is none.
func (doc openAPI) at(from any, keys ...string) map[string]any {
	object, _ := from.(map[string]any)
	if whole, ok := from.(openAPI); ok {
		object = whole
	}
	if ref, ok := object["$ref"].(string); ok {
		object = doc.at(doc, strings.Split(ref, "/")[1:]...)
	}
	if len(keys) == 0 {
		return object
	}
	return doc.at(object[keys[0]], keys[1:]...)
}

// fields names them by their place in the JSON, since a schema's own name is free to change.
func (doc openAPI) fields(prefix string, schema map[string]any) (names []string) {
	for _, part := range slices.Concat(list(schema["allOf"]), list(schema["oneOf"])) {
		names = append(names, doc.fields(prefix, doc.at(part))...)
	}
	if items := doc.at(schema, "items"); items != nil {
		names = append(names, doc.fields(prefix+"[]", items)...)
	}
	for name, field := range doc.at(schema, "properties") {
		names = append(names, prefix+"."+name)
		names = append(names, doc.fields(prefix+"."+name, doc.at(field))...)
	}
	return names
}

func list(value any) []any {
	items, _ := value.([]any)
	return items
}
