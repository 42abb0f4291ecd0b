//go:build unix

package migrate

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// At the default, Mosquitto's own limits would lose some.
var retained = flag.Int("retained", 2400, "how many retained messages to carry across")

// procedure returns the three blocks of the manual's section, for a test's ports and directory.
func procedure(t *testing.T, edit *strings.Replacer) (lines, settings, compare string) {
	page, err := os.ReadFile("../../docs/mosquitto.md")
	rig.Must(t, err)
	_, section, _ := strings.Cut(strings.ReplaceAll(string(page), "\n   ", "\n"), "## Retained messages")
	blocks := regexp.MustCompile("(?s)```\\w*\n(.*?)```").FindAllStringSubmatch(edit.Replace(section), -1)
	if len(blocks) != 3 {
		t.Fatalf("the section has %d blocks, not 3", len(blocks))
	}
	return blocks[0][1], blocks[1][1], blocks[2][1]
}

// message has every byte in its payload at first, and random ones later.
func message(i int) *packet.Publish {
	m := &packet.Publish{Topic: fmt.Appendf(nil, "a room/é/%d", i), QoS: byte(i % 3), Retain: true}
	m.Props = m.Props.AddString(packet.ContentType, "type/"+strconv.Itoa(i))
	rng := rand.New(rand.NewPCG(uint64(i), 0))
	for j := range 256 + rng.IntN(100) {
		m.Payload = append(m.Payload, byte(j+i*rng.Int()))
	}
	return m
}

func TestRetainedMessagesCross(t *testing.T) {
	dir, ports := t.TempDir(), freePorts(t, 2)
	dataDir := filepath.Join(dir, "holdfast")
	wait := "-W " + strconv.Itoa(1+*retained/10_000)
	lines, settings, compare := procedure(t, strings.NewReplacer("1883", ports[0], "1884", ports[1], "/var/lib/mosquitto/holdfast", dataDir, "-W 10", wait))

	original := stayUser(t) + "listener " + ports[0] + " 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\npersistence_location " + dir + "\n"
	conf := write(t, dir, "mosquitto.conf", original)
	mosquitto := startMosquitto(t, conf)
	fill(t, "127.0.0.1:"+ports[0])

	write(t, dir, "mosquitto.conf", original+lines)
	mosquitto.Signal(syscall.SIGHUP)
	rig.Await(t, "Mosquitto to reload", func() bool { return strings.Contains(mosquitto.Output(), "Reloading config") })
	stop(mosquitto)
	mosquitto = startMosquitto(t, conf)

	copier := startHoldfast(t, 1, "--config", write(t, dir, "copy.yaml", settings))
	rig.Await(t, "the listings to be the same", func() bool {
		shell := exec.Command("sh", "-c", compare)
		shell.Dir, shell.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(rig.Binary(t))+":"+os.Getenv("PATH"))
		count, err := shell.Output()
		return err == nil && strings.TrimSpace(string(count)) == strconv.Itoa(*retained)
	})
	stop(copier)
	stop(mosquitto)

	b := rig.New(t)
	b.DataDir = dataDir
	b.Start()
	b.AwaitMetric("holdfast_sessions_stored", 0)
	listing := rig.Run(t, rig.Binary(t), "sub", "-L", "mqtt://"+b.Address+"/#", "-V", "5", "-q", "2", "-C", strconv.Itoa(*retained), "-F", "%t %q %r %C %x").Succeed()
	got := map[string]bool{}
	for line := range strings.Lines(listing) {
		got[line] = true
	}
	for i := range *retained {
		m := message(i)
		if want := fmt.Sprintf("%s %d 1 type/%d %x\n", m.Topic, m.QoS, i, m.Payload); !got[want] {
			t.Fatalf("Holdfast lacks %s", want)
		}
	}
}

func fill(t *testing.T, address string) {
	conn, err := client.Dial(t.Context(), address, nil)
	rig.Must(t, err)
	defer conn.Close()
	in := packet.NewReader(conn, packet.V5)
	ask := func(packets ...packet.Packet) {
		var out bytes.Buffer
		for _, p := range packets {
			out.Write(p.Append(nil, packet.V5))
		}
		rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		_, err := out.WriteTo(conn)
		rig.Must(t, err)
		_, err = in.Read()
		rig.Must(t, err)
	}
	ask(rig.Clean("filler"))
	for i := range *retained {
		m := message(i)
		if m.QoS == 0 {
			ask(m, &packet.Ping{Type: packet.PINGREQ})
			continue
		}
		m.ID = 1
		if ask(m); m.QoS == 2 {
			ask(&packet.Ack{Type: packet.PUBREL, ID: 1})
		}
	}
}
