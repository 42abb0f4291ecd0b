//go:build linux

package chaos

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// What a bad disk or a careless hand does to a node's files. The node may be running, so a file
// can vanish at any moment, and none is ever rewritten whole.

// files returns those in a node's directory that match a pattern and are not empty, in order of name.
func (c *cluster) files(i int, pattern string) (paths []string) {
	c.t.Helper()
	all, err := filepath.Glob(filepath.Join(c.nodes[i].DataDir, pattern))
	rig.Must(c.t, err)
	for _, path := range all {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			paths = append(paths, path)
		}
	}
	return paths
}

// segments returns the files of a node's log, oldest first.
func (c *cluster) segments(i int) []string { return c.files(i, "log/*.log") }

func (c *cluster) unlessGone(err error) {
	c.t.Helper()
	if !errors.Is(err, fs.ErrNotExist) {
		rig.Must(c.t, err)
	}
}

// read returns what a file holds, without the zeros of any room that is kept at its end.
func (c *cluster) read(path string) []byte {
	c.t.Helper()
	data, err := os.ReadFile(path)
	c.unlessGone(err)
	return bytes.TrimRight(data, "\x00")
}

// flip changes one bit at each of some offsets of a file that holds data.
func (c *cluster) flip(path string, data []byte, offsets ...int) {
	c.t.Helper()
	if len(offsets) == 0 {
		return
	}
	c.note("flip %d bits of %s, the first at %d of %d", len(offsets), path, offsets[0], len(data))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	c.unlessGone(err)
	if err != nil {
		return
	}
	defer file.Close()
	for _, at := range offsets {
		_, err := file.WriteAt([]byte{data[at] ^ 1<<(at%8)}, int64(at))
		rig.Must(c.t, err)
	}
}

// flipAfter changes a bit a little way past each occurrence of a mark in a node's log that is
// chosen by what follows it.
func (c *cluster) flipAfter(i int, mark string, chosen func(rest []byte) bool) {
	c.t.Helper()
	const past = 64
	for _, path := range c.segments(i) {
		data := c.read(path)
		var offsets []int
		for rest := data; ; {
			_, after, found := bytes.Cut(rest, []byte(mark))
			if !found || len(after) <= past {
				break
			}
			if chosen(after) {
				offsets = append(offsets, len(data)-len(after)+past)
			}
			rest = after
		}
		c.flip(path, data, offsets...)
	}
}

// flipBodies damages some of the hoard, whose messages wait until the end of the run.
func (c *cluster) flipBodies(i int) {
	c.t.Helper()
	oneIn := 1 + c.rng.IntN(50)
	c.flipAfter(i, "$hoard/", func([]byte) bool { return c.rng.IntN(oneIn) == 0 })
}

// flipNearEnd changes a bit within some bytes of the end of a file.
func (c *cluster) flipNearEnd(path string, within int) {
	c.t.Helper()
	data := c.read(path)
	if len(data) > 0 {
		c.flip(path, data, len(data)-1-c.rng.IntN(min(within, len(data))))
	}
}

// flipTail damages what the node has lately acknowledged: at times the very last batch, which
// could pass for a write that a power cut tore.
func (c *cluster) flipTail(i int) {
	c.t.Helper()
	segments := c.segments(i)
	c.flipNearEnd(segments[len(segments)-1], 64<<c.rng.IntN(12))
}

// flipKV damages a table of the key-value store, its own log, or its list of tables.
func (c *cluster) flipKV(i int) {
	c.t.Helper()
	var paths []string
	for len(paths) == 0 {
		paths = c.files(i, pick(c, "kv/*.sst", "kv/*.sst", "kv/*.log", "kv/MANIFEST-*"))
	}
	c.flipNearEnd(pick(c, paths...), 1<<30)
}

func (c *cluster) deleteSegment(i int) {
	c.t.Helper()
	c.delete(pick(c, c.segments(i)...))
}

func (c *cluster) delete(path string) {
	c.t.Helper()
	c.note("delete %s", path)
	c.unlessGone(os.Remove(path))
}

func pick[T any](c *cluster, choices ...T) T { return choices[c.rng.IntN(len(choices))] }

// copyDir replaces one directory with a copy of another.
func (c *cluster) copyDir(from, to string) {
	c.t.Helper()
	c.note("copy %s to %s", from, to)
	rig.Must(c.t, os.RemoveAll(to))
	rig.Run(c.t, "cp", "-a", from, to).Succeed()
}

// snapshot copies a running node's directory as it is at one moment, as a hypervisor would.
func (c *cluster) snapshot(i int) {
	c.t.Helper()
	n := c.nodes[i]
	n.oldCopy = n.home + ".old"
	n.Freeze()
	c.copyDir(n.DataDir, n.oldCopy)
	n.Signal(syscall.SIGCONT)
}

// smallDisk has room for a store of the size that TestFaults allows, beside persistence.min_free.
const smallDisk = 256 * mebibyte

// moveToSmallDisk restarts a node on a file system of its own, where it stays until it is wiped.
func (c *cluster) moveToSmallDisk(i int) {
	c.t.Helper()
	n := c.nodes[i]
	if n.DataDir != n.home {
		return
	}
	if n.disk == "" {
		n.disk = rig.SmallDisk(c.t, smallDisk)
	}
	c.end(syscall.SIGTERM, i)
	n.DataDir = filepath.Join(n.disk, "data")
	c.copyDir(n.home, n.DataDir)
	c.start(i)
	c.awaitHealth()
}

// fillDisk takes every block of a node's small disk, and if it is greedy, any that come free.
func (c *cluster) fillDisk(i int, greedy bool) (free func()) {
	c.t.Helper()
	c.note("fill %s's disk; greedy: %v", c.nodes[i].name, greedy)
	file, err := os.Create(filepath.Join(c.nodes[i].disk, "filler"))
	rig.Must(c.t, err)
	zeros := make([]byte, mebibyte)
	fill := func() error {
		for {
			_, err := file.Write(zeros)
			if errors.Is(err, syscall.ENOSPC) {
				return nil
			}
			if err != nil {
				return err
			}
		}
	}
	rig.Must(c.t, fill())
	stop := make(chan struct{})
	filled := rig.Background(c.t, func() (err error) {
		for greedy && err == nil {
			select {
			case <-stop:
				return nil
			case <-c.t.Context().Done():
				return nil
			case <-time.After(10 * time.Millisecond):
				err = fill()
			}
		}
		return err
	})
	return func() {
		close(stop)
		filled()
		rig.Must(c.t, file.Close())
		rig.Must(c.t, os.Remove(file.Name()))
	}
}
