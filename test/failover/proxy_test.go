//go:build linux

package failover

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// adminPort is where the manual's settings check each node's health.
const adminPort = "18830"

// logging has HAProxy say where it sends each connection, as soon as it has. It has one
// thread, since with more it loses some of the lines that they write together.
const logging = `global
    maxconn 2000
    nbthread 1
    log stdout format raw local0
defaults
    log global
    option logasap
    log-format "port %cp is on %s"
`

// proxy is HAProxy. Its log is how the test knows which node a client is on, without asking
// the cluster.
type proxy struct {
	*rig.Process
	address string
}

var (
	manualSettings = regexp.MustCompile("(?s)```haproxy\n(.*?)```")
	serverLine     = regexp.MustCompile(`(?m)^ +server .*\n`)
)

func startProxy(t *testing.T, nodes []*node) *proxy {
	if _, err := exec.LookPath("haproxy"); err != nil {
		t.Fatal("haproxy is not on PATH; run scripts/install-tool haproxy, and add .tools/bin")
	}
	page, err := os.ReadFile("../../docs/listeners.md")
	rig.Must(t, err)
	block := manualSettings.FindSubmatch(page)
	if block == nil || !strings.Contains(string(block[1]), "bind :1883\n") {
		t.Fatal("docs/listeners.md has no settings for HAProxy that bind :1883")
	}
	p := &proxy{address: loopbackHost() + ":21883"}
	settings := strings.Replace(string(block[1]), "bind :1883", "bind "+p.address, 1)
	settings = logging + serverLine.ReplaceAllString(settings, "")
	for _, n := range nodes {
		settings += fmt.Sprintf("    server %s %s\n", n.name, n.Listen)
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	rig.Must(t, os.WriteFile(file, []byte(settings), 0o600))
	p.Process = rig.Run(t, "haproxy", "-db", "-f", file)
	return p
}

// nodeOf returns the node of the last connection from a port, or nothing if none is logged.
func (p *proxy) nodeOf(port int) string { return p.lastWordAfter(fmt.Sprintf("port %d is on ", port)) }

// isUp reports whether a node gets connections, as each does before its first check.
func (p *proxy) isUp(name string) bool {
	return !strings.HasPrefix(p.lastWordAfter("/"+name+" is "), "DOWN")
}

func (p *proxy) lastWordAfter(prefix string) string {
	log := p.Output()
	at := strings.LastIndex(log, prefix)
	if at < 0 {
		return ""
	}
	rest := log[at+len(prefix):]
	end := strings.IndexAny(rest, " \n")
	return rest[:max(end, 0)]
}
