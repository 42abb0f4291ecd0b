// Package compat keeps the promises of docs/compatibility.md. It opens what earlier
// builds stored, and checks that no name which users rely on has gone.
//
//	go test ./test/compat -update          # record the names that are new
//	go test ./test/compat -record NAME     # add this build's samples, as testdata/NAME
//
// The samples of backups are in internal/app/backup.
package compat

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

var record = flag.String("record", "", "add this build's samples under this `name`")

func TestMain(m *testing.M) { rig.Main(m) }

// samples returns the paths of the samples of one kind. With -record it first adds one,
// and never replaces one.
func samples(t *testing.T, kind string, take func() []byte) []string {
	if *record != "" {
		path := filepath.Join("testdata", *record, kind)
		if _, err := os.Stat(path); err == nil {
			t.Fatalf("%s exists, and a sample is never rewritten; choose another name", path)
		}
		sample := take()
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Must(t, os.WriteFile(path, sample, 0o644))
	}
	paths, err := filepath.Glob("testdata/*/" + kind)
	if rig.Must(t, err); len(paths) == 0 {
		t.Fatalf("there is no sample of %s", kind)
	}
	return paths
}

// pack leaves out what a broker makes afresh.
func pack(t *testing.T, dataDirs ...string) []byte {
	all := t.TempDir()
	for i, dir := range dataDirs {
		for _, name := range []string{"BALLAST", "admin.token"} {
			rig.Must(t, os.RemoveAll(filepath.Join(dir, name)))
		}
		rig.Must(t, os.CopyFS(filepath.Join(all, nodeName(i)), os.DirFS(dir)))
	}
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	rig.Must(t, w.AddFS(os.DirFS(all)))
	rig.Must(t, w.Close())
	return packed.Bytes()
}

func nodeName(i int) string { return "n" + string(rune('1'+i)) }

// unpack gives each broker its data directory, and has that verified.
func unpack(t *testing.T, path string, brokers ...*rig.Broker) {
	r, err := zip.OpenReader(path)
	rig.Must(t, err)
	defer r.Close()
	all := t.TempDir()
	rig.Must(t, os.CopyFS(all, r))
	for i, b := range brokers {
		b.DataDir = filepath.Join(all, nodeName(i))
		b.Offline("data", "verify")
	}
}

// smallSegments lets a little traffic turn the log over.
const smallSegments = "persistence.max_size=8Mi"

// outliveFirstSegment has traffic flow until the start of each log is deleted.
// While that is there, a build that misread the checkpoint could replay it all instead.
func outliveFirstSegment(t *testing.T, brokers ...*rig.Broker) {
	filler := rig.Numbered("filler", 1, 16<<10)
	sink, source := brokers[0].Connect(forEver("sink")).Subscribe("filler", 1), brokers[0].Connect(rig.Clean("filler"))
	for _, b := range brokers {
		rig.Await(t, "the first segment to be deleted", func() bool {
			rig.Must(t, source.Publish(4, filler))
			rig.Must(t, sink.Receive(4, filler))
			_, err := os.Stat(filepath.Join(b.DataDir, "log/0000000000000000.log"))
			return errors.Is(err, fs.ErrNotExist)
		})
	}
	sink.Leave()
}

// furnish ends with kill -9, so that a sample has both a checkpoint and a log to replay.
func furnish(t *testing.T, b *rig.Broker) {
	b.Start()
	if slices.Contains(b.Settings, smallSegments) {
		outliveFirstSegment(t, b)
	}
	beforeCheckpoint(t, b)
	b.Stop()
	b.Start()
	afterCheckpoint(t, b)
	b.Kill()
}

func TestDataDirectory(t *testing.T) {
	t.Parallel()
	take := func() []byte {
		b := rig.New(t, smallSegments)
		furnish(t, b)
		return pack(t, b.DataDir)
	}
	for _, path := range samples(t, "single.zip", take) {
		t.Run(path, func(t *testing.T) {
			b := rig.New(t)
			unpack(t, path, b)
			b.Start()
			checkContents(t, b)
			b.Stop()
			b.Offline("data", "verify")
		})
	}
}

func TestRedisKeys(t *testing.T) {
	t.Parallel()
	take := func() []byte {
		redis := rig.Redis(t)
		furnish(t, rig.New(t, rig.OnRedis(redis)))
		return []byte(redis.Dump())
	}
	for _, path := range samples(t, "redis.txt", take) {
		t.Run(path, func(t *testing.T) {
			dump, err := os.ReadFile(path)
			rig.Must(t, err)
			redis := rig.Redis(t)
			redis.Load(string(dump))
			checkContents(t, rig.Serve(t, rig.OnRedis(redis)))
		})
	}
}
