package mend

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/disktest"
)

func only(numbers ...int) func(int) bool {
	return func(i int) bool { return slices.Contains(numbers, i) }
}

func (n *node) storeFormat() (format uint64) {
	must(n.t, store.Scan(n.kv, 'p', func(_ []byte, d *store.Decoder) { format, _ = d.Uint(), d.Rest() }))
	return format
}

func TestTheScrubKeepsToItsRate(t *testing.T) {
	w := newWorld(t, 1, false)
	w.publish(2000, 1000)
	n := w.nodes[0]
	w.step()
	if r := n.mender.Report(); r.Passes == 0 || r.BytesRead < 2000*1000 || r.LastPass == nil || len(r.Faults) > 0 {
		t.Fatalf("a small store is not checked at once: %+v", r)
	}
	period := time.Duration(leastPass/w.rate) * time.Second
	w.run(period / 2)
	before := n.mender.Report().Passes
	w.run(4 * period)
	if passes := n.mender.Report().Passes - before; passes != 4 {
		t.Errorf("%d passes in the time of 4", passes)
	}
	if n.storeFormat() != 1 {
		t.Error("a sound single broker has left format 1")
	}
}

func TestASingleBrokerNamesWhatItHasLost(t *testing.T) {
	w := newWorld(t, 1, false)
	w.publish(500, 100)
	n := w.nodes[0]
	w.step()
	n.flip(only(0, 499))
	named := func() bool {
		r := n.mender.Report()
		return len(r.Faults) == 1 && r.Faults[0].Kind == inspect.FaultLost
	}
	w.await("the scrub has found them", named)
	r := n.mender.Report()
	if loss := r.Losses[0]; r.Lost != 2 || loss.Queue != queueName || loss.Messages != 2 || loss.Last.Sub(loss.First) != 5*time.Millisecond {
		t.Errorf("it reports %+v", r)
	}
	if lines := strings.Count(n.logged.String(), "queue="+queueName+" published=2027-01-15T08:00:0"); lines != 2 {
		t.Errorf("the log names %d:\n%s", lines, &n.logged)
	}
	n.close()
	n.open()
	w.await("a restart remembers", named)

	n.commit(shard.End{Session: queueID}.Append(nil))
	n.awaitWhole()
}

func TestAMessageThatHasExpiredIsNoLoss(t *testing.T) {
	w := newWorld(t, 1, false)
	w.expires = w.Read().Now.Add(time.Minute)
	w.publish(3, 100)
	n := w.nodes[0]
	n.flip(only(1))
	w.await("it is named", func() bool { return n.mender.Report().Lost == 1 })
	w.run(time.Minute + 2*namingRest)
	if r := n.mender.Report(); r.Lost != 0 || len(r.Faults) > 0 {
		t.Errorf("it reports %+v", r)
	}
}

func TestABodyThatReadsAgainIsNoLongerLost(t *testing.T) {
	w := newWorld(t, 1, false)
	w.publish(10, 100)
	n := w.nodes[0]
	name := n.segments()[0]
	whole := disktest.ReadFiles(t, n.fs, "log")[name]
	n.flip(only(3))
	w.await("it is lost", func() bool { return n.mender.Report().Lost == 1 })
	f, err := n.fs.OpenReadWrite("log/"+name, vfs.WriteCategoryUnspecified)
	must(t, err)
	_, err = f.WriteAt(whole, 0)
	must(t, errors.Join(err, f.Close()))
	n.awaitWhole()
	n.checkWhole(10, 100)
}

// There are more than one round asks for, and than one answer holds.
func TestOneGoodCopyOfEachIsEnough(t *testing.T) {
	const count, size = 2 * maxAsked, 400
	w := newWorld(t, 3, true)
	w.publish(count, size)
	for k, n := range w.nodes {
		n.flip(func(i int) bool { return i%3 != k })
	}
	for k, n := range w.nodes {
		if mended := n.awaitWhole().Mended; mended != count-int64(count+2-k)/3 {
			t.Errorf("node %d has mended %d", k, mended)
		}
	}
	for _, n := range w.nodes {
		n.checkWhole(count, size)
	}
}

func TestFilesThatHaveGoneAreMended(t *testing.T) {
	harms := map[string]func(n *node){
		"deleted":            func(n *node) { must(t, n.fs.Remove("log/"+n.segments()[1])) },
		"the newest deleted": func(n *node) { must(t, n.fs.Remove("log/"+slices.Max(n.segments()))) },
		"deleted while down": func(n *node) {
			n.close()
			must(t, n.fs.Remove("log/"+n.segments()[1]))
			n.open()
		},
		"cut short while down": func(n *node) {
			n.close()
			name := n.segments()[1]
			data := disktest.ReadFiles(t, n.fs, "log")[name]
			f, err := n.fs.Create("log/"+name, vfs.WriteCategoryUnspecified)
			must(t, err)
			_, err = f.Write(data[:len(data)/3])
			must(t, errors.Join(err, f.Close()))
			n.open()
		},
	}
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 2, true)
			w.publish(300, 1000)
			n := w.nodes[0]
			n.read(1000) // which leaves the files open
			harm(n)
			if n.awaitWhole().Mended == 0 {
				t.Error("nothing was mended")
			}
			n.checkWhole(300, 1000)

			n.commit(shard.End{Session: queueID}.Append(nil))
			for range 10 {
				must(t, n.local.KeepUp(w.Read().Now))
			}
			if left := n.segments(); len(left) > 2 || n.disk.LacksSegment() {
				t.Errorf("with nothing stored, the log keeps %q", left)
			}
		})
	}
}

func TestAStoreFromBeforeFingerprintsIsMended(t *testing.T) {
	w := newWorld(t, 2, false)
	w.publish(300, 1000)
	n := w.nodes[0]
	n.flip(only(7))
	if n.awaitWhole().Mended != 1 || n.storeFormat() != 1 {
		t.Errorf("by a guess it has mended %d, and is in format %d", n.mender.Report().Mended, n.storeFormat())
	}
	n.disk.KeepFingerprints()
	n.awaitWhole()
	must(t, n.fs.Remove("log/"+n.segments()[1]))
	n.awaitWhole()
	if n.checkWhole(300, 1000); n.storeFormat() != 2 {
		t.Error("the index has fingerprints, in format 1")
	}
}

func TestABodyIsLostOnlyOnceEveryMemberHasLooked(t *testing.T) {
	w := newWorld(t, 3, true)
	w.publish(10, 100)
	n, last := w.nodes[0], w.nodes[2]
	last.away = true
	n.flip(only(4, 5))
	w.nodes[1].flip(only(4, 5))
	last.flip(only(5))
	w.run(3 * longWait * lease)
	if errs, faults := n.read(100), n.mender.Report().Faults; !errors.Is(errs[4], store.ErrMending) || !errors.Is(errs[5], store.ErrMending) ||
		len(faults) != 1 || !strings.Contains(faults[0].Remedy, "n2") {
		t.Fatalf("while one is away, the errors are %v, and the faults %v", errs, faults)
	}
	last.away = false
	w.await("one is lost", func() bool { return n.mender.Report().Lost == 1 })
	if errs := n.read(100); errs[4] != nil || !errors.Is(errs[5], store.ErrDamaged) {
		t.Errorf("the errors are %v", errs)
	}
}

// A backup reads from an image, and takes a body that has gone for one that it need not hold.
func TestAnImageDoesNotLeaveOutADamagedBodyThatIsConsumed(t *testing.T) {
	w := newWorld(t, 2, true)
	w.publish(1, 100)
	n := w.nodes[0]
	session, _ := n.state.Client(queueName)
	entries := []store.Entry{session.Window(n.mem)[0].Entry}
	entries[0].Msg = nil
	image, err := n.disk.Image()
	must(t, err)
	defer image.Close()
	n.flip(only(0))
	n.commit(shard.End{Session: queueID}.Append(nil))
	must(t, n.local.Checkpoint())
	image.Fetch(entries, func(_ int, failure error) { err = failure })
	if err == nil || errors.Is(err, store.ErrGone) || errors.Is(err, store.ErrMending) {
		t.Errorf("the error is %v", err)
	}
}
