package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestBridgeReadsBackWithoutItsPassword(t *testing.T) {
	c, err := loadText("f.yaml", `bridges: [{name: a, url: "wss://h/p?token=hush", protocol_version: 3.1.1, username: u, password: hush, alpn: [x], topics: [{filter: "#"}]}]`)
	if err != nil {
		t.Fatal(err)
	}
	var printed strings.Builder
	if err := c.WriteYAML(&printed); err != nil || strings.Contains(printed.String(), "hush") {
		t.Fatalf("%v in:\n%s", err, &printed)
	}
	want := DefaultBridge()
	want.Name, want.URL, want.ProtocolVersion, want.Username, want.ALPN = "a", "wss://h/p", MQTT311, "u", []string{"x"}
	want.Topics = []BridgeTopic{{Filter: "#", Direction: Out, QoS: 1}}
	if back, err := loadText("f.yaml", printed.String()); err != nil || !reflect.DeepEqual(back.Bridges, []Bridge{want}) {
		t.Errorf("read back %+v, with error %v", back.Bridges, err)
	}
}

func TestBadBridges(t *testing.T) {
	const url, topics = `url: "mqtt://h", `, `topics: [{filter: a}]`
	for keys, want := range map[string]string{
		topics:                                "f.yaml:2: bridges[0].url: not a broker's URL",
		`url: "http://h", ` + topics:          "not a broker's URL",
		`url: "mqtt://u:hush@h", ` + topics:   "holds credentials",
		`url: "mqtt://u:1/hush@h", ` + topics: "holds credentials",
		`url: "mqtt://u:hush", ` + topics:     "not a broker's URL",
		`url: "mqtt://h:70000", ` + topics:    "bad port",
		`url: "mqtt://h/path", ` + topics:     "only ws and wss",
		url:                                   "bridges[0].topics: empty",

		url + `ca_file: f, ` + topics:                              "write mqtts://",
		url + `password: hush, password_file: f, ` + topics:        "keep one",
		url + `password: hush, protocol_version: 3.1.1, ` + topics: "username: missing",
		url + `password: "hush\0", ` + topics:                      "password: MQTT cannot carry it",
		url + `protocol_version: 4, ` + topics:                     "use 5 or 3.1.1",
		url + `keep_alive: 1500ms, ` + topics:                      "whole seconds",
		url + `min_backoff: 1m, ` + topics:                         "less than min_backoff",
		url + `key_file: f, ` + topics:                             "give both",
		url + `keepalive: 1s, ` + topics:                           "did you mean bridges[0].keep_alive?",

		url + "topics: [\n{filter: a, qos: 3}]":                                     "f.yaml:3: bridges[0].topics[0].qos: 3 is out of range",
		url + `topics: [{filter: a, direction: up}]`:                                "use out, in or both",
		url + `topics: [{local_prefix: a}]`:                                         "filter: missing",
		url + `topics: [{filter: "#", remote_prefix: a}]`:                           "end a prefix with /",
		url + `topics: [{filter: a, local_prefix: +/}]`:                             "has a wildcard",
		url + `topics: [{filter: $share/g/a}]`:                                      "shared subscription",
		url + topics + "}\n- {name: a, " + url + topics:                             "f.yaml:3: bridges[1].name",
		url + topics + ", client_id: c}\n- {name: b, client_id: c, " + url + topics: "displace",
	} {
		_, err := loadText("f.yaml", "bridges:\n- {name: a, "+keys+"}")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
