package holdfast_test

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-mqtt/holdfast"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// breakLog points the descriptors of the log's open files at /dev/null, which takes
// every write and fails every sync.
func breakLog(t *testing.T, dataDir string) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	rig.Must(t, err)
	defer null.Close()
	open, err := filepath.Glob("/proc/self/fd/*")
	rig.Must(t, err)
	for _, link := range open {
		path, _ := os.Readlink(link) // some have been closed since
		if strings.HasPrefix(path, dataDir) && filepath.Base(filepath.Dir(path)) == "log" {
			fd, err := strconv.Atoi(filepath.Base(link))
			rig.Must(t, err)
			rig.Must(t, syscall.Dup3(int(null.Fd()), fd, syscall.O_CLOEXEC))
		}
	}
}

func TestReopensItsStoreAfterAFailedSync(t *testing.T) {
	opts := options(t)
	b, err := holdfast.Start(patient(t), opts)
	rig.Must(t, err)
	defer b.Close()
	before := holdfast.Message{Topic: "before", Payload: []byte("kept"), QoS: 1, Retain: true}
	rig.Must(t, b.Publish(patient(t), before))
	old := subscribe(t, b, "nothing")

	breakLog(t, opts.Settings["data_dir"])
	after := holdfast.Message{Topic: "after", Payload: []byte("new"), QoS: 1, Retain: true}
	if b.Publish(patient(t), after) == nil {
		t.Fatal("a message was acknowledged without its sync")
	}
	_, err = old.Next(patient(t))
	fails(t, err, "the broker ended the connection")

	rig.Must(t, b.Publish(patient(t), after))
	expect(t, subscribe(t, b, "before"), before)
	conn, err := net.Dial("tcp", b.Addrs()[0].String())
	rig.Must(t, err)
	conn.Close()
	fails(t, b.Close(), "cannot sync")
}
