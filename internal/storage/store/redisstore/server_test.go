package redisstore

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redistest"
)

func exercise(t *testing.T, uri string) *Store {
	t.Helper()
	s, m := open(t, uri, small), newModel()
	must(t, errors.Join(m.work(s, 100), m.update(s, 2*partKeys)))
	s = open(t, uri, small)
	m.check(t, s)
	return s
}

func refused(t *testing.T, uri string, opts Options, parts ...string) {
	t.Helper()
	_, err := Open(t.Context(), parse(t, uri), opts)
	if wantError(t, err, parts...); strings.Contains(err.Error(), "secret") {
		t.Errorf("the error holds the password: %v", err)
	}
}

func TestUnixSocketPasswordAndDatabase(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{Unix: true, Password: "secret/@#?%"})
	exercise(t, server.URI()+"?db=3")
	if !strings.HasPrefix(server.Info("db3"), "keys=") || server.Info("db0") != "" {
		t.Error("the keys are in the wrong database")
	}
	refused(t, server.URI()+"?db=99", small, "lower database number")
	refused(t, "unix://"+server.Addr, small, "put the password in the URI")
	refused(t, "unix://:secret@"+server.Addr, small, "check the user and password")
}

func TestServersThatCannotServe(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{Config: []string{`rename-command EVAL ""`, `rename-command EVALSHA ""`}})
	refused(t, server.URI(), small, "a server that runs scripts")
	server = redistest.Start(t, redistest.Options{Config: []string{"cluster-enabled yes", "cluster-port " + strings.Split(redistest.FreeAddr(t), ":")[1]}})
	refused(t, server.URI(), small, "Redis Cluster is not supported")
}

func TestTheDocumentedACLSuffices(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../../docs/redis.md")
	must(t, err)
	rule := strings.Replace(string(regexp.MustCompile(`(?m)^user holdfast .*`).Find(page)), "PASSWORD", "secret", 1)
	server := redistest.Start(t, redistest.Options{Password: "another", Config: []string{rule}})
	uri := "redis://holdfast:secret@" + server.Addr + "/1"
	if s := exercise(t, uri); s.Durability().Level != EverySec || len(server.Do("ACL", "LOG").([]any)) > 0 {
		t.Errorf("durability is %+v, and these were denied: %v", s.Durability(), server.Do("ACL", "LOG"))
	}
	refused(t, uri+"?prefix=other", small, "NOPERM", "docs/redis.md")
}

// selfSigned returns the files of a certificate for 127.0.0.1 and of its key.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", cert), write("PRIVATE KEY", private)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := selfSigned(t)
	addr := redistest.FreeAddr(t)
	redistest.Start(t, redistest.Options{Config: []string{
		"tls-port " + strings.Split(addr, ":")[1], "tls-cert-file " + cert, "tls-key-file " + key, "tls-ca-cert-file " + cert,
	}})
	exercise(t, "rediss://"+addr+"?ca_file="+cert+"&cert_file="+cert+"&key_file="+key)
	refused(t, "rediss://"+addr, small, "ca_file=")
	refused(t, "rediss://"+addr+"?ca_file="+key, small, "holds no certificate")
}

var superDurable = Options{Mode: config.ModeSuperDurable}

func TestDurability(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	const defaults = "appendfsync everysec no-appendfsync-on-rewrite no maxmemory-policy noeviction "
	set := func(settings string) {
		for _, line := range []string{defaults, settings} {
			args := []any{"CONFIG", "SET"}
			for word := range strings.FieldsSeq(line) {
				args = append(args, word)
			}
			server.Do(args...)
		}
	}
	const lines = `put "appendonly yes", "appendfsync everysec"`
	for _, c := range []struct{ settings, level, follows, refusal string }{
		{"appendfsync always", Always, config.ModeSuperDurable, ""},
		{"maxmemory-policy volatile-lru", EverySec, config.ModeDurable, ""},
		{"appendfsync no", Unsynced, "", lines + " in redis.conf"},
		{"appendfsync always no-appendfsync-on-rewrite yes", Unsynced, "", lines + `, "no-appendfsync-on-rewrite no" in redis.conf`},
		{"appendonly no", None, "", "everything, when Redis stops: " + lines},
	} {
		set(c.settings)
		log := new(logs)
		s := open(t, server.URI(), Options{Mode: config.ModeBestEffort, Logger: log.logger()})
		d := s.Durability()
		if d.Level != c.level || d.Mode != config.ModeBestEffort || !log.has(d.AtRisk) || log.has("WARN") != (c.refusal != "") {
			t.Errorf("with %s: got %+v, and the log %s", c.settings, d, &log.text)
		}
		if c.level != Always {
			refused(t, server.URI(), superDurable, `"appendfsync always"`)
		}
		if c.refusal != "" {
			refused(t, server.URI(), Options{}, c.refusal, "best-effort")
			refused(t, server.URI(), Options{Mode: config.ModeDurable}, c.refusal)
		}
		must(t, s.Close()) // so it was not displaced by one that was refused
		if c.refusal == "" {
			if d := open(t, server.URI(), Options{}).Durability(); d.Mode != c.follows {
				t.Errorf("with %s and no mode: got %+v", c.settings, d)
			}
		}
	}
	server.Do("CONFIG", "SET", "save", "3600 1")
	refused(t, server.URI(), small, "since the last snapshot")
	set("maxmemory-policy allkeys-lru")
	refused(t, server.URI(), Options{Mode: config.ModeBestEffort}, "allkeys-lru", `"maxmemory-policy noeviction"`)
}

func TestWritesWaitWhileSettingsAreUnfit(t *testing.T) {
	t.Parallel()
	server, log := redistest.Start(t, redistest.Options{Config: []string{"appendfsync always"}}), new(logs)
	s := open(t, server.URI(), Options{Mode: config.ModeSuperDurable, Logger: log.logger()})
	server.Do("CONFIG", "SET", "appendfsync", "everysec")
	await(t, "the change to be seen", func() bool { return log.has("settings have changed") && s.Trouble() != "" })
	level := make(chan string)
	go func() {
		_, _ = s.Log.Append([]byte("synced"))
		level <- s.Durability().Level
	}()
	server.Do("CONFIG", "SET", "appendfsync", "always")
	if got := <-level; got != Always || s.Err() != nil {
		t.Errorf("a batch was stored under %s, with error %v", got, s.Err())
	}
}

func TestConfigAndInfoForbidden(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{Config: []string{
		"user hosted on >secret ~* +@all -config", "user blind on >secret ~* +@all -config -info",
	}})
	hosted, blind, log := "redis://hosted:secret@"+server.Addr, "redis://blind:secret@"+server.Addr, new(logs)
	if s := open(t, hosted, Options{Mode: config.ModeSuperDurable, Logger: log.logger()}); s.Durability().Level != Unknown || !log.has("could not be checked") || log.has("secret") {
		t.Errorf("got %+v, and the log %s", s.Durability(), &log.text)
	}
	server.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-random")
	refused(t, hosted, small, "allkeys-random") // which INFO gives away
	server.Do("CONFIG", "SET", "maxmemory-policy", "noeviction")

	if d := open(t, hosted, small).Durability(); d.Mode != config.ModeDurable || d.Warning == "" {
		t.Errorf("with an append-only file and no mode: got %+v", d)
	}
	refused(t, blind, small, "cannot be checked", "set persistence.mode to durable")
	server.Do("CONFIG", "SET", "appendonly", "no")
	refused(t, hosted, small, `"appendonly yes"`)

	s := open(t, blind, Options{Mode: config.ModeDurable})
	must(t, newModel().work(s, 100))
	if s.Check(0) != unlimited {
		t.Errorf("the room is %d", s.Check(0))
	}
	server.Do("CONFIG", "SET", "maxmemory", 1)
	await(t, "no room", func() bool { return s.Check(0) <= 0 })
}

func TestSegmentsWasteLittleMemory(t *testing.T) {
	t.Parallel()
	server, m := redistest.Start(t, redistest.Options{}), newModel()
	s := open(t, server.URI(), Options{})
	for i := range 200 {
		batch := bytes.Repeat([]byte{byte(i)}, 30_000+m.rng.IntN(50_000))
		end, err := s.Log.Append(batch)
		must(t, err)
		m.batches, m.ends = append(m.batches, batch), append(m.ends, end)
	}
	m.check(t, open(t, server.URI(), Options{}))
	for _, segment := range s.Log.Segments()[:2] {
		if taken := server.Do("MEMORY", "USAGE", s.keys.segment(segment.Base)).(int64); taken > segment.Size*11/10 {
			t.Errorf("a segment of %d bytes takes %d", segment.Size, taken)
		}
	}
}

func TestRoom(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{Config: []string{"maxmemory 32mb"}})
	s := openUnwatched(t, server.URI(), Options{MinFree: 256 << 20})
	room := s.Check(0)
	if room < 20<<20 || room > 28<<20 {
		t.Errorf("the room is %d, want most of 28 MiB", room)
	}
	_, err := s.Log.Append(make([]byte, 1<<20))
	if must(t, err); s.Check(0) > room-1<<20 {
		t.Error("what was written since the last measurement is not counted")
	}
	server.Do("CONFIG", "SET", "maxmemory", 1)
	if must(t, s.probe()); s.Check(0) > 0 {
		t.Errorf("a full Redis has room for %d", s.Check(0))
	}
	exercise(t, server.URI()+"?prefix=draining")
}
