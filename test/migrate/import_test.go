//go:build unix

package migrate

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/certtest"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// A site is the files that a mosquitto.conf may name, and the clients to try.
type site struct {
	files map[string]string
	certs map[string]*tls.Config
}

var logins = [][2]string{{"", ""}, {"alice", "sesame"}, {"alice", "wrong"}, {"bob", "sesame"}}

func newSite(t *testing.T) site {
	dir := t.TempDir()
	ca := certtest.NewCA(t, "site")
	server, revoked := ca.Issue("localhost"), ca.Issue("alice")
	s := site{certs: map[string]*tls.Config{}, files: map[string]string{
		"TLS":       fmt.Sprintf("certfile %s\nkeyfile %s\ncafile %s\ncrlfile %s", server.CertFile, server.KeyFile, ca.File, ca.Revoke(revoked)),
		"PASSWORDS": filepath.Join(dir, "passwords"),
		"ACL":       write(t, dir, "acl", "topic write public\nuser alice\ntopic write alice\nuser device\ntopic write device\nuser CN=device\ntopic write subject\n"),
	}}
	passwd := exec.Command(rig.Binary(t), "passwd", s.files["PASSWORDS"], "alice")
	passwd.Stdin = strings.NewReader("sesame\n")
	rig.Must(t, passwd.Run())
	for name, cert := range map[string]certtest.Cert{
		"no": {}, "a good": ca.Issue("device"), "a revoked": revoked, "a foreign": certtest.NewCA(t, "other").Issue("alice"),
	} {
		var err error
		s.certs[name], err = client.TLSOptions{CAFile: ca.File, CertFile: cert.CertFile, KeyFile: cert.KeyFile}.Config()
		rig.Must(t, err)
	}
	return s
}

// survey returns, for each client that a listener admits, the topics that it may write to.
func (s site) survey(t *testing.T, urls []string) map[string]string {
	admitted := map[string]string{}
	for i, url := range urls {
		for cert, config := range s.certs {
			if !strings.HasPrefix(url, "mqtts") && cert != "no" {
				continue
			}
			for _, login := range logins {
				if topics, ok := visit(t, url, config, login[0], login[1]); ok {
					admitted[fmt.Sprintf("listener %d, %s certificate, login %q", i, cert, login)] = topics
				}
			}
		}
	}
	return admitted
}

func visit(t *testing.T, url string, config *tls.Config, user, password string) (topics string, admitted bool) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	conn, err := client.Dial(ctx, url, config)
	if err != nil {
		return "", false
	}
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	in := packet.NewReader(conn, packet.V5)
	ask := func(p packet.Packet) packet.Packet {
		_, _ = conn.Write(p.Append(nil, packet.V5)) // the read fails too
		answer, _ := in.Read()
		return answer
	}
	hello := rig.Clean("")
	if user != "" {
		hello.Username, hello.Password = []byte(user), []byte(password)
	}
	if ack, ok := ask(hello).(*packet.Connack); !ok || ack.Code != packet.Success {
		return "", false
	}
	for _, topic := range []string{"public", "alice", "device", "subject"} {
		ack, ok := ask(&packet.Publish{Topic: []byte(topic), QoS: 1, ID: 1}).(*packet.Ack)
		if !ok {
			t.Fatalf("%s did not answer a PUBLISH", url)
		}
		if ack.Code != packet.NotAuthorized {
			topics += topic + " "
		}
	}
	return topics, true
}

func TestBothAdmitTheSameClients(t *testing.T) {
	s := newSite(t)
	const mutual = "$TLS\nrequire_certificate true\n"
	every := []string{"", "$TLS", mutual, mutual + "use_identity_as_username true", mutual + "use_subject_as_username true"}
	for _, c := range []struct {
		name, global string
		listeners    []string
		admitted     int    // by Mosquitto
		leftOut      string // the listener at which Holdfast must admit nobody
	}{
		{name: "passwords", global: "password_file $PASSWORDS\nacl_file $ACL", listeners: every, admitted: 14},
		{name: "passwords or none", global: "password_file $PASSWORDS\nacl_file $ACL\nallow_anonymous true", listeners: every, admitted: 20},
		{name: "defaults", listeners: every, admitted: 8},
		{name: "names on trust", global: "allow_anonymous true\nacl_file $ACL", listeners: every[:3], admitted: 24},
		{name: "per listener", global: "per_listener_settings true", admitted: 9, leftOut: "listener 0", listeners: []string{
			"allow_anonymous true",
			"password_file $PASSWORDS\nacl_file $ACL",
			mutual + "use_identity_as_username true\nacl_file $ACL",
		}},
		{name: "client ids", global: "allow_anonymous true\nclientid_prefixes secure-", listeners: every[:1], leftOut: "listener 0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir, included := t.TempDir(), t.TempDir()
			expand := func(text string) string {
				return os.Expand(text, func(name string) string { return s.files[name] }) + "\n"
			}
			ports := freePorts(t, len(c.listeners))
			var urls []string
			for i, lines := range c.listeners {
				write(t, included, fmt.Sprint(i, ".conf"), "listener "+ports[i]+" 127.0.0.1\n"+expand(lines))
				scheme := "mqtt"
				if strings.Contains(lines, "$TLS") {
					scheme = "mqtts"
				}
				urls = append(urls, scheme+"://127.0.0.1:"+ports[i])
			}
			conf := write(t, dir, "mosquitto.conf", expand(c.global)+stayUser(t)+"set_tcp_nodelay true\ninclude_dir "+included+"\n")

			mosquitto := startMosquitto(t, conf)
			want := s.survey(t, urls)
			stop(mosquitto)
			if len(want) != c.admitted {
				t.Fatalf("Mosquitto admitted %d clients, not %d: %v", len(want), c.admitted, want)
			}

			command := exec.Command(rig.Binary(t), "config", "import-mosquitto", conf)
			imported, err := command.Output()
			if status := command.ProcessState.ExitCode(); status != min(1, len(c.leftOut)) {
				t.Fatalf("the import gave status %d: %v", status, err)
			}
			settings := write(t, dir, "holdfast.yaml", string(imported))
			rig.Run(t, rig.Binary(t), "config", "check", settings).Succeed()
			args := []string{"--config", settings, "--data-dir", t.TempDir()}
			listeners := strings.Count(string(imported), "- address:")
			if listeners == 0 { // it would take port 1883, which is not the test's
				listeners, args = 1, append(args, "--listen", "127.0.0.1:"+ports[0])
			}
			startHoldfast(t, listeners, args...)
			got := s.survey(t, urls)

			for who, topics := range want {
				if c.leftOut != "" && strings.HasPrefix(who, c.leftOut) {
					continue
				}
				if theirs, ok := got[who]; !ok || theirs != topics {
					t.Errorf("%s: Mosquitto lets it write to %q; Holdfast admits it: %v, to %q", who, topics, ok, theirs)
				}
				delete(got, who)
			}
			for who := range got {
				t.Errorf("%s: Holdfast should not admit it", who)
			}
		})
	}
}
