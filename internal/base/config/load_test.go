package config

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

func loadText(name, saved string) (Config, error) {
	text, err := textfile.Read(strings.NewReader(saved), maxFileSize)
	if err != nil {
		return Config{}, err
	}
	l := newLoader()
	if err := l.applyFile(name, text); err != nil {
		return Config{}, err
	}
	return l.finish()
}

func readSample(t testing.TB, name string) string {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func sample() Config {
	c := Default()
	c.DataDir = "/var/lib/holdfast"
	c.Listeners = []Listener{{Address: "0.0.0.0:1883", Protocol: "tcp"}, {Address: "[::1]:1884", Protocol: "tcp"}}
	c.Auth.AllowAnonymous, c.Auth.DenySubscribe = new(true), []string{"#", "test/nosubscribe"}
	c.Persistence.Mode = ModeSuperDurable
	c.Queues.MemoryLimit = 1e9
	c.Limits.MaxConnections = 5000
	c.Limits.MaxKeepAlive = 2 * time.Minute
	return c
}

func TestFilesReadTheSameHoweverSaved(t *testing.T) {
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		return encoded
	}
	for _, name := range []string{"sample.yaml", "sample.json"} {
		text := readSample(t, name)
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		variants := map[string]string{
			"clean": text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r"), "BOM": "\ufeff" + crlf,
			"UTF-16LE": utf16(unicode.LittleEndian, crlf), "UTF-16BE": utf16(unicode.BigEndian, text),
			"no final newline": strings.TrimSpace(text), "trailing spaces": strings.ReplaceAll(text, "\n", "  \n"),
		}
		if name == "sample.json" {
			variants["tabs"] = strings.ReplaceAll(text, "  ", "\t")
			variants["points"] = strings.ReplaceAll(text, "5000", "5000.0")
		} else {
			variants["markers"] = "---\n" + text + "---\n"
		}
		for variant, text := range variants {
			for _, as := range []string{name, "holdfast.conf"} {
				if got, err := loadText(as, text); err != nil || !reflect.DeepEqual(got, sample()) {
					t.Errorf("%s, %s, as %s: %v; differs in %v", name, variant, as, err, Changed(got, sample()))
				}
			}
		}
	}
}

func TestAFileNamedJSONMayHaveWhatYAMLForbids(t *testing.T) {
	got, err := loadText("f.JSON", "\t"+`{"data_dir": "\/\ud83d\ude00"}`+"\n\t\n")
	if err != nil || got.DataDir != "/\U0001F600" {
		t.Errorf("got %q and %v", got.DataDir, err)
	}
}

func TestAValueThatIsTakenForAnAliasIsNotShown(t *testing.T) {
	if _, err := loadText("f", "admin:\n  token: *hunter2"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestEmptyFilesGiveTheDefaults(t *testing.T) {
	for _, text := range []string{"", "\n", "\ufeff", "\xff\xfe", "# nothing\n", "---\n", "{}", "null", "log:\n", "log: {level: }"} {
		if got, err := loadText("f", text); err != nil || !reflect.DeepEqual(got, Default()) {
			t.Errorf("%q: %v; differs in %v", text, err, Changed(got, Default()))
		}
	}
}

var badFiles = []struct{ name, text, want string }{
	{"f", "log:\n  levl: info", `f:2: unknown key "log.levl"; did you mean log.level?`},
	{"f", "persistenc:\n  mode: durable", `f:1: unknown key "persistenc"; did you mean persistence?`},
	{"f", "queues:\n  max_inflight: 1", `did you mean limits.max_inflight?`},
	{"f", "listeners:\n- addr: :1", `f:2: unknown key "listeners[0].addr"; did you mean listeners[0].address?`},
	{"f", "{\n\t\"log\": {\n\t\t\"x\\ny\": 1}}", `f:3: unknown key "log.x\ny"`},
	{"f", "log:\n  level: info\n  level: warn", "f:3: log.level is already set on line 2"},
	{"f", "log.level: info\nlog: {level: warn}", "f:2: log.level is already set on line 1"},
	{"f", "{\"log\": {},\n\"log\": {}}", "f:2: log is already set on line 1"},
	{"f", "listener 1883", `f:1: expected keys and values, found "listener 1883"`},
	{"f", "persistence: false", `write them like "enabled: …"`},
	{"f", "data_dir: [a]", "f:1: data_dir: found a list; write a single value"},
	{"f", "listeners:\n  address: :1", "f:2: listeners: found keys and values; write a list"},
	{"f", "persistence: {enabled: maybe}", "write true or false"},
	{"f", "limits: {max_inflight: 1.5}", "not a whole number"},
	{"f", "limits: {max_sessions: 99999999999999999999}", "too many digits"},
	{"f", "\r\nlimits:\r\n  connect_timeout: 10", `f:3: limits.connect_timeout: "10" has no unit; write 10s`},
	{"f", "limits:\n  max_packet_size: 1Gi", "f:2: limits.max_packet_size: 1Gi is out of range; use 128 to 256Mi"},
	{"f", "limits: {max_keep_alive: 1d}", "86400s is out of range; use 1s to 65535s, or none"},
	{"f", "limits: {max_keep_alive: 1500ms}", "whole seconds"},
	{"f", "queues: {memory_limit: 63Ki}", "use at least 64Ki"},
	{"f", "persistence: {mode: safe}", `unknown value "safe"; use durable, super-durable or best-effort`},
	{"f", "persistence: {mode: best-effort}", "persistence.mode: best-effort is only for a store in Redis"},
	{"f", "persistence: {index: pebble}", "use disk or memory"},
	{"f", "persistence: {max_size: 1Mi}", "use at least 4Mi, or none"},
	{"f", "sessions: {max_expiry: 10ms}", "use 1s to 49710d, or none"},
	{"f", "disk_buffer: {max_size: 1M}", "use at least 1Mi, or off"},
	{"f", "disk_buffer: {dir: ~/spill}", "write the full path"},
	{"f", "{data_dir: '', persistence.enabled: false, disk_buffer.max_size: 1G}", "set disk_buffer.dir or data_dir"},
	{"f", "queues: {max_messages: -1}", "use at least 1, or none"},
	{"f", "queues:\n  when_full: drop\n  policies: [{client_id: a}]", `f:2: queues.when_full: unknown value "drop"; use backpressure, reject,`},
	{"f", "queues.policies:\n- client_id: a\n- max_age: 1h", "f:3: queues.policies[1].client_id: missing"},
	{"f", "queues.policies:\n- client_id: a\n  when_full: block", "f:3: queues.policies[0].when_full: unknown value"},
	{"f", "queues.policies:\n- client_id: a\n  max_mesages: 1", "did you mean queues.policies[0].max_messages?"},
	{"f", "queues.policies:\n- client_id: *-cam", "f: not valid YAML: a value that starts with * is an alias unless it is in quotes"},
	{"f", "queues.policies: [a]", `write them like "client_id: …"`},
	{"f", "data_dir: ''", "f:1: data_dir: empty"},
	{"f", "data_dir: ~/data", "write the full path"},
	{"f", "auth:\n  deny_subscribe:\n  - a\n  - #", "f:4: auth.deny_subscribe[1]: empty"},
	{"f", "auth: {deny_subscribe: [a/#/b]}", "must be the whole last level"},
	{"f", "listeners: []", "give at least one address"},
	{"f", "listeners: [1883]", "write host:port"},
	{"f", "listeners: ['tcp://localhost:1']", "write host:port"},
	{"f", "listeners: ['localhost:65536']", "bad port"},
	{"f", "listeners:\n- protocol: tcp", "f:2: listeners[0].address: missing"},
	{"f", "listeners:\n- address: localhost:1\n  protocol: quic", `f:3: listeners[0].protocol: unknown value "quic"; use tcp, tls, ws or wss`},
	{"f", "admin: {address: '127.0.0.1:1883'}", "is also listeners[0].address"},
	{"f", "log:\n\tlevel: info", "f:2: not valid YAML: found character that cannot start any token; from there on, check the indentation (spaces, never tabs)"},
	{"f", `{"data_dir": "\/"}`, "name the file *.json if it is JSON"},
	{"f", "data_dir:\u00a0x\nlog:\n  level: info", "the plain space after each colon"},
	{"f", "\nlog: 'info", "f:2: not valid YAML"},
	{"f", "log: {}\n---\nlimits: {}", "f:2: a second YAML document"},
	{"f", "log: &a\n  level: *a", "write a single value"},
	{"f", "\n# caf\xe9", "f:2: not UTF-8"},
	{"f", "l\x00o\x00g\x00", "f:1: not UTF-8"},
	{"f.json", "{\n\"log\": {},\n}", "f.json:3: not valid JSON"},
	{"f.json", "{\n\"log\": {", "f.json:2: not valid JSON"},
}

func TestMistakesInFiles(t *testing.T) {
	for _, bad := range badFiles {
		if _, err := loadText(bad.name, bad.text); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("%q:\n got %v\nwant %s", bad.text, err, bad.want)
		}
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge")
	if err := os.WriteFile(huge, bytes.Repeat([]byte("\n"), maxFileSize+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{dir: "check the path", dir + "/absent": "check the path", huge: "too large: the limit is 1048576 bytes"} {
		if _, err := Load(Sources{File: name}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", name, err, want)
		}
	}
}

func TestPrecedence(t *testing.T) {
	got, err := Load(Sources{
		File: "testdata/sample.yaml",
		Environ: []string{
			"HOLDFAST_DATA_DIR=env", "HOLDFAST_PERSISTENCE__MODE=durable", "HOLDFAST_ADMIN__ADDRESS=",
			"HOLDFAST_LISTENERS=localhost:1, :2", "HOLDFAST_LIMITS__MAX_KEEP_ALIVE=none",
			"HOLDFAST_ADMIN_TOKEN=t", "HOLDFAST_PORT=tcp://10.0.0.1:1883", "HOLDFAST_SERVICE_HOST=10.0.0.1", "OTHER__THING=1",
		},
		Flags: []Flag{{"--data-dir", "data_dir", "flag"}, {"--set", "auth.deny_subscribe", ""}},
	})
	want := sample()
	want.DataDir, want.Persistence.Mode, want.Admin.Address = "flag", ModeDurable, ""
	want.Listeners = []Listener{{Address: "localhost:1", Protocol: "tcp"}, {Address: ":2", Protocol: "tcp"}}
	want.Limits.MaxKeepAlive, want.Auth.DenySubscribe = 0, nil
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v; differs in %v", err, Changed(got, want))
	}
}

func TestMistakesNameTheirSource(t *testing.T) {
	for want, src := range map[string]Sources{
		"did you mean HOLDFAST_LOG__LEVEL?":                     {Environ: []string{"HOLDFAST_LOG__LEVL=info"}},
		"did you mean HOLDFAST_PERSISTENCE__MODE?":              {Environ: []string{"HOLDFAST_PERSISTENCE_MODE=durable"}},
		"HOLDFAST_LIMITS__MAX_INFLIGHT: limits.max_inflight: 0": {Environ: []string{"HOLDFAST_LIMITS__MAX_INFLIGHT=0"}},
		"only a settings file can hold policies":                {Flags: []Flag{{"--set", "queues.policies", "a"}}},
		`--set: unknown key "level"; did you mean log.level?`:   {Flags: []Flag{{"--set", "level", "info"}}},
		"--listen: listeners[0].address":                        {File: "testdata/sample.yaml", Flags: []Flag{{"--listen", "listeners", "x"}}},
	} {
		if _, err := Load(src); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestPublicListenersNeedADecision(t *testing.T) {
	for host, public := range map[string]bool{
		"127.0.0.1": false, "127.9.9.9": false, "[::1]": false, "[::ffff:127.0.0.1]": false, "LocalHost": false,
		"": true, "0.0.0.0": true, "[::]": true, "192.0.2.1": true, "localhost.example": true,
	} {
		for _, allow := range []*bool{nil, new(true), new(false)} {
			c := Default()
			c.Listeners = append(c.Listeners, Listener{Address: host + ":1", Protocol: "tcp"})
			c.Auth.AllowAnonymous = allow
			err := c.Validate()
			if (err != nil) != (public && allow == nil) || err != nil && !strings.Contains(err.Error(), "auth.allow_anonymous: true") {
				t.Errorf("host %q, allow_anonymous set %t: %v", host, allow != nil, err)
			}
		}
	}
}

func TestChanged(t *testing.T) {
	a, b := sample(), sample()
	b.Listeners[1].Address, b.Auth.AllowAnonymous, b.Log.Level = ":1", nil, "debug"
	if got, want := Changed(a, b), []string{"listeners", "auth.allow_anonymous", "log.level"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// FuzzLoadFile checks that a file is either refused in one line or survives
// being printed and read again.
func FuzzLoadFile(f *testing.F) {
	f.Add(readSample(f, "sample.yaml"))
	f.Add(readSample(f, "sample.json"))
	f.Add(readSample(f, "policies.yaml"))
	f.Add(`{data_dir: "null", admin: {address: ""}, auth: {deny_subscribe: ["a\nb", "- x", "é"]}}`)
	for _, bad := range badFiles {
		f.Add(bad.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := loadText("f", text)
		if err != nil {
			wantOneLine(t, err)
			return
		}
		var printed strings.Builder
		if err := c.WriteYAML(&printed); err != nil {
			t.Fatal(err)
		}
		c.Admin.Token = ""
		if again, err := loadText("f", printed.String()); err != nil || Changed(c, again) != nil {
			t.Errorf("%v; differs in %v after printing:\n%s", err, Changed(c, again), &printed)
		}
	})
}
