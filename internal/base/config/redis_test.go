package config

import (
	"net/url"
	"reflect"
	"strings"
	"testing"
)

var redisURIs = map[string]Redis{
	"redis://localhost":                       {Addrs: []string{"localhost:6379"}},
	"valkey://[::1]/":                         {Addrs: []string{"[::1]:6379"}},
	"redis://:p%2Fw@h:1/2?prefix=site:a":      {Addrs: []string{"h:1"}, Password: "p/w", DB: 2, Prefix: "site:a"},
	"rediss://u:p@w@h?ca_file=/ca.pem":        {Addrs: []string{"h:6379"}, Username: "u", Password: "p@w", TLS: true, CAFile: "/ca.pem"},
	"unix://:pw@/run/redis.sock?db=4":         {Network: "unix", Addrs: []string{"/run/redis.sock"}, Password: "pw", DB: 4},
	"redis+sentinel://a,[::1]:2,c/1?master=m": {Addrs: []string{"a:26379", "[::1]:2", "c:26379"}, DB: 1, Master: "m"},
	"rediss+sentinel://a?master=m&sentinel_username=u&sentinel_password=p&cert_file=c&key_file=k": {
		Addrs: []string{"a:26379"}, Master: "m", SentinelUsername: "u", SentinelPassword: "p", TLS: true, CertFile: "c", KeyFile: "k",
	},
}

func TestRedisURI(t *testing.T) {
	for uri, want := range redisURIs {
		if want.Network == "" {
			want.Network = "tcp"
		}
		if want.Prefix == "" {
			want.Prefix = "holdfast"
		}
		if got, err := ParseRedisURI(uri); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %#v, %v", uri, got, err)
		}
	}
}

func TestBadRedisURIsAreNotQuoted(t *testing.T) {
	for uri, want := range map[string]string{
		"localhost:6379":                "not a Redis URI",
		"redis://":                      "not a Redis URI",
		"redis://h:0":                   "not a Redis URI",
		"redis://:hunter/2@h":           "percent-encoded",
		"redis://:hunter#2@h":           "percent-encoded",
		"redis://:hunter%zz@h":          "percent-encoded",
		"redis://u:12/hunter@h":         "not a number",
		"redis://u:12?hunter@h":         "unknown or repeated",
		"redis://hunter@h":              "has no password",
		"http://:hunter@h":              "unknown scheme",
		"redis://a,b":                   "several hosts",
		"redis://h?ca_file=x":           "takes db, prefix",
		"redis://h?prefix=a&prefix=b":   "unknown or repeated",
		"redis://h?prefix=":             "bad prefix",
		"redis+sentinel://h":            "?master=NAME",
		"rediss://h?cert_file=hunter":   "both cert_file and key_file",
		"unix://redis.sock":             "write it in full",
		"unix://:/hunter@/run/a.socket": "write it in full",
	} {
		if _, err := ParseRedisURI(uri); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s gives the error %v, want %q", uri, err, want)
		}
	}
}

func FuzzRedisURI(f *testing.F) {
	for uri := range redisURIs {
		f.Add(uri)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRedisURI(text); err == nil && (len(r.Addrs) == 0 || strings.ContainsAny(r.String(), "@\n")) {
			t.Errorf("accepted as %q", r)
		}
		if r, err := ParseRedisURI("redis://" + url.UserPassword("", text).String() + "@h"); err != nil || r.Password != text {
			t.Errorf("as an encoded password it gives %q, %v", r.Password, err)
		}
	})
}
