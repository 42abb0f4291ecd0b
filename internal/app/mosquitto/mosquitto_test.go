package mosquitto

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

var update = flag.Bool("update", false, "rewrite testdata/site.golden")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

// importText imports m.conf in a new working directory. A semicolon ends a line.
func importText(t *testing.T, text string) (Result, error) {
	t.Chdir(t.TempDir())
	write(t, "m.conf", strings.ReplaceAll(text, "; ", "\n"))
	return Import("m.conf")
}

func load(t testing.TB, text []byte) config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "holdfast.yaml")
	write(t, path, string(text))
	settings, err := config.Load(config.Sources{File: path})
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return settings
}

// A translation is a file, the keys that it must give, and the lines that it must note.
type translation struct {
	name, conf, yaml string
	noted            []int
	leftOut          int
}

func (c translation) run(t *testing.T) {
	t.Run(c.name, func(t *testing.T) {
		result, err := importText(t, c.conf)
		must(t, err)
		load(t, result.YAML)
		var got, want any
		must(t, yaml.Unmarshal(result.YAML, &got))
		must(t, yaml.Unmarshal([]byte("{"+c.yaml+"}"), &want))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %v\nwant %v", got, want)
		}
		var noted []int
		for _, n := range result.Notes {
			noted = append(noted, n.number)
		}
		if !slices.Equal(noted, c.noted) || result.LeftOut != c.leftOut {
			t.Errorf("left out %d, want %d; want notes on %v, got %v", result.LeftOut, c.leftOut, c.noted, result.Notes)
		}
		if said := strings.Contains(string(result.YAML), " left out: "); said != (c.leftOut > 0) {
			t.Errorf("the comments do not tell what was left out:\n%s", result.YAML)
		}
	})
}

const (
	open   = "auth: {allow_anonymous: true}"
	closed = "auth: {allow_anonymous: false}"
	tls    = "listener 8883; certfile c; keyfile k; "
	tlsOut = closed + ", listeners: [{address: ':8883', protocol: tls, cert_file: c, key_file: k"
)

func TestListeners(t *testing.T) {
	const mutual = tlsOut + ", ca_file: ca, require_client_cert: true"
	const named = mutual + ", cert_identity: first_common_name"
	for _, c := range []translation{
		{"an empty file is local and open", "", open, nil, 0},
		{"a password file closes it", "password_file p; allow_anonymous false", "auth: {password_file: p}", nil, 0},
		{"a listener is closed by default", "listener 1883", closed + ", listeners: [{address: ':1883'}]", nil, 0},
		{"passwords or none", "listener 1 ::1 # why; allow_anonymous 1; password_file my file; acl_file a",
			"listeners: [{address: '[::1]:1'}], auth: {allow_anonymous: true, password_file: my file, acl_file: a}", nil, 0},
		{"the last word wins", "allow_anonymous true; allow_anonymous false", closed, []int{1}, 0},
		{"port is for the default listener", "listener 1; port 2; protocol websockets; bind_address localhost",
			closed + ", listeners: [{address: ':1', protocol: ws}, {address: 'localhost:2'}]", nil, 0},
		{"a stray option opens the default listener", "max_connections 5; listener 1",
			closed + ", listeners: [{address: ':1'}, {address: ':1883'}], limits: {max_connections: 5}", []int{1, 1}, 0},
		{"an idle one does not", "max_connections -1; tls_version tlsv1.2; listener 1", closed + ", listeners: [{address: ':1'}]", []int{1, 2}, 0},
		{"one family", "listener 1; socket_domain ipv4; listener 1; socket_domain ipv6", closed + ", listeners: [{address: '0.0.0.0:1'}, {address: '[::]:1'}]", nil, 0},
		{"the admin port", "listener 18830 127.0.0.1", closed + ", listeners: [{address: '127.0.0.1:18830'}], admin: {address: ''}", []int{1}, 0},
		{"the lowest limits", "listener 1; max_connections 9; max_topic_alias 0; listener 2; max_connections 7",
			closed + ", listeners: [{address: ':1'}, {address: ':2'}], limits: {max_connections: 7, max_topic_aliases: 0}", []int{2, 3, 5}, 0},

		{"TLS asks for no certificate", tls + "cafile ca; crlfile crl; tls_version tlsv1.3", tlsOut + ", min_tls_version: '1.3'}]", []int{4, 5}, 0},
		{"a certificate spares no password", tls + "cafile ca; crlfile crl; require_certificate true", mutual + ", crl_file: crl, cert_identity: none}]", nil, 0},
		{"the subject", tls + "cafile ca; require_certificate true; use_subject_as_username true", mutual + ", cert_identity: openssl_subject}]", nil, 0},
		{"the common name comes first", tls + "cafile ca; require_certificate true; use_identity_as_username true; use_subject_as_username true", named + "}]", nil, 0},
		{"fewer authorities", tls + "cafile ca; capath d; require_certificate true; use_identity_as_username true", named + "}]", []int{5}, 0},
		{"secure WebSocket", tls + "protocol websockets", strings.Replace(tlsOut, "tls", "wss", 1) + "}]", nil, 0},

		{"the same guard twice", "per_listener_settings true; listener 1; password_file p; listener 2; password_file p",
			"auth: {password_file: p}, listeners: [{address: ':1'}, {address: ':2'}]", nil, 0},
		{"a guarded listener beats open ones", "per_listener_settings true; listener 1; allow_anonymous true; listener 2; allow_anonymous true; listener 3; password_file p",
			"auth: {password_file: p}, listeners: [{address: ':3'}]", []int{2, 4}, 2},
		{"another ACL", "per_listener_settings true; listener 1; password_file p; acl_file a; listener 2; password_file p",
			"auth: {password_file: p, acl_file: a}, listeners: [{address: ':1'}]", []int{5}, 1},
		{"certificates need no password file", "per_listener_settings true; " + tls + "cafile ca; require_certificate true; use_identity_as_username true; listener 1; password_file p",
			strings.Replace(named, closed, "auth: {password_file: p}", 1) + "}, {address: ':1'}]", nil, 0},
		{"but they need their ACL", "per_listener_settings true; " + tls + "cafile ca; require_certificate true; use_identity_as_username true; acl_file a; listener 1; allow_anonymous true",
			strings.Replace(named, "false", "false, acl_file: a", 1) + "}]", []int{9}, 1},
		{"$SYS under an ACL", "sys_interval 0; acl_file a", "auth: {allow_anonymous: true, acl_file: a}", []int{1}, 0},
	} {
		c.run(t)
	}
}

func TestARestrictionCostsItsListener(t *testing.T) {
	for _, lines := range []string{
		"mount_point a/", "bind_interface eth0", "psk_hint h", "use_username_as_clientid true", "plugin p.so", "auth_plugin p.so",
		"allow_zero_length_clientid false", "certfile c", "keyfile k", "require_certificate true",
		"certfile c; keyfile k; ciphers HIGH", "certfile c; keyfile k; ciphers_tls1.3 TLS_AES_256_GCM_SHA384",
		"certfile c; keyfile k; tls_engine pkcs11", "certfile c; keyfile k; tls_keyform engine",
		"certfile c; keyfile k; require_certificate true", "certfile c; keyfile k; require_certificate true; capath d",
		"certfile c; keyfile k; cafile ca; use_identity_as_username true", "socket_domain ipv6",
	} {
		conf := "per_listener_settings true; listener 1; allow_anonymous true; listener 2 10.0.0.1; allow_anonymous true; " + lines
		translation{lines, conf, open + ", listeners: [{address: ':1'}]", []int{strings.Count(conf, ";") + 1}, 1}.run(t)
	}
	for _, listener := range []string{"0 /run/mqtt.sock", "2 [::1]", "2 a/b", "1"} {
		translation{listener, "allow_anonymous true; listener 1; listener " + listener, open + ", listeners: [{address: ':1'}]", []int{3}, 1}.run(t)
	}
}

func TestAGlobalRestrictionClosesTheBroker(t *testing.T) {
	for _, lines := range []string{
		"plugin mosquitto_dynamic_security.so", "auth_plugin go-auth.so", "clientid_prefixes secure-", "allow_zero_length_clientid false",
		"listener_allow_anonymous false", "pasword_file p", "sys_interval 0", "acl_file a; check_retain_source true",
	} {
		conf := "allow_anonymous true; password_file p; listener 1; listener 2; " + lines
		translation{lines, conf, closed, []int{strings.Count(conf, ";") + 1}, 2}.run(t)
	}
	translation{"with no listener line", "plugin p.so; plugin_opt_key v", closed, []int{1, 2}, 1}.run(t)
}

func TestGlobalOptions(t *testing.T) {
	for _, c := range []struct {
		conf, yaml string
		noted      []int
	}{
		{"persistence false", "persistence: {enabled: false}", nil},
		{"retained_persistence true; persistence_location /var/m/; autosave_interval 5", "data_dir: /var/m/holdfast", []int{3}},
		{"persistent_client_expiration 2m", "sessions: {max_expiry: 60d}", nil},
		{"persistent_client_expiration 5h", "sessions: {max_expiry: 5h}", nil},
		{"max_queued_messages 10; max_queued_bytes 2048; queue_qos0_messages true", "queues: {max_messages: 10, max_bytes: 2Ki, when_full: drop-newest, keep_qos0: true}", nil},
		{"max_queued_messages 0; max_queued_bytes 0; message_size_limit 0; max_keepalive 0", "", nil},
		{"max_inflight_messages 1", "limits: {max_inflight: 1, receive_maximum: 1}", nil},
		{"max_inflight_messages 20000", "limits: {max_inflight: 16384, receive_maximum: 20000}", []int{1}},
		{"max_inflight_messages 0", "", []int{1}},
		{"max_keepalive 90", "limits: {max_keep_alive: 90s}", []int{1}},
		{"max_packet_size 20", "limits: {max_packet_size: 128}", []int{1}},
		{"max_packet_size 2000000000", "limits: {max_packet_size: 256Mi}", nil},
		{"max_packet_size 5000; message_size_limit 1024", "limits: {max_packet_size: 1Ki}", []int{2}},
		{"log_type warning; log_type error; log_dest stderr", "log: {level: warn}", nil},
		{"log_type all; log_dest syslog", "log: {level: debug}", []int{2}},
		{"log_type debug; log_type none", "log: {level: error}", []int{2}},
		{"user mosquitto; retain_available true; upgrade_outgoing_qos true; sys_interval 5", "", []int{1, 3, 4}},
	} {
		translation{c.conf, c.conf, open + ", " + c.yaml, c.noted, 0}.run(t)
	}
}

func TestBridges(t *testing.T) {
	const conf, v3 = "connection b; topic t in 1; ", "protocol_version: 3.1.1, "
	for _, c := range []struct {
		conf, yaml string
		noted      []int
	}{
		{"address h", v3 + "url: 'mqtt://h:1883'", nil},
		{"addresses ::1:99 spare # why", v3 + "url: 'mqtt://[::1]:99'", []int{3}},
		{"address h; bridge_protocol_version mqttv50; clientid 007; username true; password a: b #c", "url: 'mqtt://h:1883', client_id: '007', username: 'true', password: 'a: b #c'", nil},
		{"address h; remote_password p; bridge_protocol_version mqttv31", v3 + "url: 'mqtt://h:1883'", []int{4, 5}},
		{"address h; cleansession true; try_private false; bridge_outgoing_retain false; keepalive_interval 1; bridge_max_packet_size 1000",
			v3 + "url: 'mqtt://h:1883', clean_start: true, try_private: false, retain: false, keep_alive: 5s, max_packet_size: 1k", []int{4}},
		{"address h; restart_timeout 45", v3 + "url: 'mqtt://h:1883', min_backoff: 45s, max_backoff: 45s", nil},
		{"address h; restart_timeout 2 9; start_type lazy; local_username u", v3 + "url: 'mqtt://h:1883', min_backoff: 2s, max_backoff: 9s", []int{5, 6}},
		{"address h; bridge_cafile ca; bridge_certfile c; bridge_keyfile k; bridge_alpn mqtt; bridge_insecure true",
			v3 + "url: 'mqtts://h:1883', ca_file: ca, cert_file: c, key_file: k, alpn: [mqtt]", []int{8}},
		{"address h:8883; bridge_capath /etc/ssl/certs/", v3 + "url: 'mqtts://h:8883'", nil},
	} {
		translation{c.conf, conf + c.conf, open + ", bridges: [{name: b, topics: [{filter: t, direction: in}], " + c.yaml + "}]", c.noted, 0}.run(t)
	}
	for _, lines := range []string{
		"bridge_psk 00", "bridge_identity i", "bridge_capath /my/authorities", "bridge_certfile c", "bridge_bind_address 10.0.0.1",
		"bridge_cafile ca; bridge_require_ocsp true", "bridge_cafile ca; bridge_tls_version tlsv1.3", "bridge_tls_use_os_certs true",
	} {
		translation{lines, conf + "address h; " + lines, open, []int{strings.Count(lines, ";") + 4}, 1}.run(t)
	}
	for _, lines := range []string{"topic a/#/b", "topic $share/g/a", `topic "" in 1 a ""`, "bridge_cafile ca; bridge_certfile c"} {
		translation{lines, conf + "address h; " + lines, open, []int{1}, 1}.run(t)
	}
	translation{"names", "connection a/b; address h; topic t in; connection a:b; address h; topic t in",
		open + ", bridges: [{name: a-b, " + v3 + "url: 'mqtt://h:1883', topics: [{filter: t, direction: in, qos: 0}]}]", []int{1, 4}, 1}.run(t)
}

func TestBridgeTopics(t *testing.T) {
	for _, c := range []struct {
		value, yaml string
		unbuffered  bool
	}{
		{"#", "filter: '#', qos: 0", true},
		{"a/+ BOTH # why", "filter: a/+, direction: both, qos: 0", true},
		{"a in", "filter: a, direction: in, qos: 0", false},
		{"a out 2 # b c d", "filter: a, qos: 2", false},
		{"# both 1 L/ R/", "filter: '#', direction: both, local_prefix: L/, remote_prefix: R/", false},
		{`# out 1 "" R/`, "filter: '#', remote_prefix: R/", false},
		{`# out 1 L/ ""`, "filter: '#', local_prefix: L/", false},
		{"# out 1 L/", "filter: '#', local_prefix: L/", false},
		{`"" out 1 here there`, "local_prefix: here, remote_prefix: there", false},
		{"null out 1 *a, {b}:", "filter: 'null', local_prefix: '*a,', remote_prefix: '{b}:'", false},
	} {
		var noted []int
		if c.unbuffered {
			noted = []int{3}
		}
		translation{c.value, "connection b; address h; topic " + c.value,
			open + ", bridges: [{name: b, url: 'mqtt://h:1883', protocol_version: 3.1.1, topics: [{" + c.yaml + "}]}]", noted, 0}.run(t)
	}
}

func TestAmbiguousLines(t *testing.T) {
	const bridge = "connection b; address h; topic t; "
	for conf, want := range map[string]string{
		"allow_anonymous yes":                              "unknown value",
		"allow_anonymous true false":                       "too many words",
		"allow_anonymous":                                  "no value",
		"allow_anonymous=false":                            "not an option",
		"allow_anonymous\u00a0false":                       "invisible character",
		"password_file p\u200b":                            "invisible character",
		"password_file caf\xe9":                            "not UTF-8",
		"# why\rpassword_file p":                           "carriage return",
		"password_file p # why":                            "move the comment",
		`password_file "p"`:                                "quotes",
		"password_file ~/p":                                "only a shell",
		"password_file p; password_file q":                 "already set at m.conf:1",
		"max_queued_bytes 10k":                             "no unit",
		"persistent_client_expiration 90":                  "like 14d",
		"listener 1883:localhost":                          "write a port",
		"listener 0":                                       "write a port",
		"allow_anonymous true; per_listener_settings true": "move it to the top",
		"include_dir absent":                               "cannot read absent",
		"remote_password sesame":                           "after a connection line",
		"connection b":                                     "no address line",
		"connection b; address mqtts://sesame@h":           "no scheme",
		"connection b; address ::1":                        "with its port",
		bridge + "connection b":                            "same name",
		bridge + "password sesame; remote_password sesame": "already set at m.conf:4",
		bridge + "topic a sideways":                        "unknown direction",
		bridge + "topic a out L/ R/":                       "QoS",
		bridge + "topic a out 1 L/ R/ more":                "too many words",
		bridge + `topic "a b" out`:                         "quotes",
		bridge + "restart_timeout 9 2":                     "the fewest and then the most",
	} {
		t.Run(conf, func(t *testing.T) {
			_, err := importText(t, conf)
			got, place := fmt.Sprint(err), fmt.Sprintf("m.conf:%d: ", strings.Count(conf, "; ")+1)
			if !strings.HasPrefix(got, place) || !strings.Contains(got, want) || strings.Contains(got, "sesame") {
				t.Errorf("got %q, want %s and %q", got, place, want)
			}
		})
	}
}

func TestSite(t *testing.T) {
	result, err := Import("testdata/site.conf")
	must(t, err)
	load(t, result.YAML)
	got := string(result.YAML) + "---\n"
	for _, n := range result.Notes {
		got += n.String() + "\n"
	}
	if *update {
		write(t, "testdata/site.golden", got)
	}
	want, err := os.ReadFile("testdata/site.golden")
	must(t, err)
	if got != string(want) {
		t.Errorf("run with -update, and review the change; got:\n%s", got)
	}
}

func TestAFileNameStaysInItsComment(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, end := range []string{"\n", "\r", "\u0085", "\u2028", "\x1b"} {
		name := "x" + end + "admin: {token: sesame} #.conf"
		write(t, name, "plugin p.so")
		result, err := Import(name)
		must(t, err)
		if load(t, result.YAML).Admin.Token != "" || strings.Contains(result.Notes[0].String(), end) {
			t.Errorf("%q escaped:\n%s%v", end, result.YAML, result.Notes)
		}
	}
}

// FuzzImport checks that whatever is accepted loads as the settings that were meant.
func FuzzImport(f *testing.F) {
	for _, name := range []string{"testdata/site.conf", "testdata/conf.d/cloud.conf"} {
		text, err := os.ReadFile(name)
		must(f, err)
		f.Add(string(text))
	}
	f.Add("per_listener_settings true\nlistener 1 ::1\nallow_anonymous true\nlistener 2\nplugin p\npersistence_location ./~\n")
	f.Add("connection é\naddress fe80::1%eth0:1\ntopic \"\" in 2 a b\nusername ~\npassword '\"\\\t\nrestart_timeout 1 2\n")
	f.Fuzz(func(t *testing.T, text string) {
		lines, err := split("m.conf", 1, text) // not read, which would follow include_dir anywhere
		if err != nil {
			return
		}
		if _, err := parse(lines); err != nil {
			return
		}
		im, err := translate(lines)
		must(t, err)
		out, err := im.render("m.conf")
		must(t, err)
		if got := load(t, out); !reflect.DeepEqual(got, im.settings) {
			t.Fatalf("loaded %+v\nmeant  %+v\n%s", got, im.settings, out)
		}
		asked := slices.ContainsFunc(lines, func(l line) bool { return l.name == "allow_anonymous" })
		if im.settings.Auth.AdmitsAnonymous() && !asked && !strings.HasPrefix(im.settings.Listeners[0].Address, "127.0.0.1:") {
			t.Fatalf("open to all:\n%s", out)
		}
	})
}
