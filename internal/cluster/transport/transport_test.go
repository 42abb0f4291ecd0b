package transport

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
)

const (
	lease     = 2 * time.Second
	laneBytes = 1000
)

// end is one of two nodes, whose frames wait until a test delivers them.
type end struct {
	*Network
	link         *Link
	urgent, bulk [][]byte // that it has sent
	got          []string
}

func newEnd(address, other string, process uint64) *end {
	e := new(end)
	e.Network = New(process, Options{
		Address: address, Lease: lease, LaneBytes: laneBytes, StepBytes: 4 * laneBytes,
		Send:     func(_ string, frame []byte) { e.urgent = append(e.urgent, frame) },
		SendBulk: func(_ string, frame []byte) { e.bulk = append(e.bulk, frame) },
		Wake:     func() {},
		Trailer:  func([]byte, string) []byte { return nil },
	})
	e.link = e.NewLink(other)
	return e
}

// step reads what has come, does some work, and ends as a node's step at a tick does.
func (e *end) step(t *testing.T, now time.Duration, work func()) {
	t.Helper()
	e.link.HeardAt = now
	for _, in := range e.Begin(Step{Now: now}) {
		frame, err := Parse(in.Bytes, nil)
		for _, item := range frame.Items {
			if item.Kind == KindMark {
				err = e.link.ReadMark(item.Contents)
			} else {
				e.got = append(e.got, string(item.Contents[:1]))
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if work != nil {
		work()
	}
	e.Tick()
	e.SendMarks(func(string) bool { return true })
	e.Flush()
}

func (e *end) deliverTo(other *end) {
	for _, frame := range slices.Concat(e.bulk, e.urgent) {
		other.Receive(e.opts.Address, frame)
	}
	e.bulk, e.urgent = nil, nil
}

func data(name string, size int) Build { return Bytes(bytes.Repeat([]byte(name), size)) }

func TestAMessageGoesAlongWithALittleData(t *testing.T) {
	for _, c := range []struct{ data, urgent, bulk int }{
		{data: 0, urgent: 1},
		{data: 1, bulk: 1},
		{data: laneBytes / 2, urgent: 1, bulk: 1},
	} {
		a, b := newEnd("a", "b", 1), newEnd("b", "a", 2)
		a.step(t, 1, func() {
			if c.data > 0 {
				a.link.SendBulk(KindBatch, data("1", c.data))
			}
			a.link.SendAlong(&clusterpb.Control{QuorumRead: &clusterpb.QuorumRead{Round: 1}})
		})
		urgent, bulk := len(a.urgent), len(a.bulk)
		a.deliverTo(b)
		b.step(t, 2, nil)
		if urgent != c.urgent || bulk != c.bulk || len(b.got) != 1+c.bulk {
			t.Errorf("%+v: %d urgent frames and %d of bulk brought %q", c, urgent, bulk, b.got)
		}
	}
}

func TestDataWaitsForTheWindowAndKeepsItsOrder(t *testing.T) {
	a, b := newEnd("a", "b", 1), newEnd("b", "a", 2)
	a.step(t, 1, func() {
		a.link.SendBulk(KindBatch, data("1", laneBytes))
		a.link.SendBulk(KindBatch, data("2", laneBytes))
		a.link.SendBulk(KindBatch, func([]byte) []byte { return nil })
		a.link.SendBulk(KindBatch, data("3", 1))
		a.link.SendUrgent(KindRaft, data("u", 1))
	})
	a.step(t, 2, nil)
	a.deliverTo(b)
	b.step(t, 2, nil)
	if got := strings.Join(b.got, ""); got != "u1" || !a.link.Congested() {
		t.Fatalf("before any echo it has read %q", got)
	}
	for now := range time.Duration(4) {
		b.deliverTo(a)
		a.step(t, 3+now, nil)
		a.deliverTo(b)
		b.step(t, 3+now, nil)
	}
	if got := strings.Join(b.got, ""); got != "u123" {
		t.Errorf("it has read %q", got)
	}
}

func TestTheLanesClockStandsStillWhileDataIsOnItsWay(t *testing.T) {
	a, b := newEnd("a", "b", 1), newEnd("b", "a", 2)
	a.step(t, time.Second, func() { a.link.SendBulk(KindBatch, data("1", 10)) })
	a.step(t, time.Minute, nil)
	a.step(t, time.Minute+1, nil)
	if elapsed := a.link.Elapsed(time.Second); elapsed > 0 {
		t.Errorf("%v have elapsed, and nothing has arrived", elapsed)
	}
	a.deliverTo(b)
	b.step(t, 1, nil)
	b.deliverTo(a)
	a.step(t, time.Minute+2, nil)
	if elapsed := a.link.Elapsed(time.Second); elapsed < 59*time.Second {
		t.Errorf("%v have elapsed after the echo", elapsed)
	}
	a.Begin(Step{Now: time.Hour})
	if elapsed := a.link.Elapsed(time.Minute); elapsed != 59*time.Minute {
		t.Errorf("%v have elapsed for a peer that is silent", elapsed)
	}
}

func TestAnEchoForAnotherProcessOpensNoWindow(t *testing.T) {
	a, b := newEnd("a", "b", 1), newEnd("b", "a", 2)
	a.step(t, 1, func() { a.link.SendBulk(KindBatch, data("1", laneBytes)) })
	a.deliverTo(b)
	b.step(t, 1, nil)

	restarted := newEnd("a", "b", 3)
	restarted.step(t, 1, func() { restarted.link.SendBulk(KindBatch, data("2", laneBytes)) })
	b.deliverTo(restarted)
	restarted.step(t, 2, nil)
	if !restarted.link.Congested() {
		t.Error("what its former self sent counts as its own")
	}
}

func TestAFullStepIsFollowedByOneForWhatIsUrgent(t *testing.T) {
	a, b := newEnd("a", "b", 1), newEnd("b", "a", 2)
	for _, name := range []string{"1", "2"} {
		a.link.SendSmall(KindBatch, data(name, 4*laneBytes))
		a.Flush()
	}
	a.deliverTo(b)
	b.step(t, 1, nil)
	a.link.SendUrgent(KindRaft, data("u", 1))
	a.Flush()
	a.deliverTo(b)
	for i, want := range []string{"1u", "1u2"} {
		b.step(t, time.Duration(2+i), nil)
		if got := strings.Join(b.got, ""); got != want {
			t.Errorf("it has read %q, want %q", got, want)
		}
	}
}

func TestTheInboxIsBounded(t *testing.T) {
	var b inbox
	frame := Frame{Items: []Item{{Kind: KindRaft, Contents: make([]byte, maxUrgentInbox/4)}}}.Encode()
	for range 10 {
		b.add(Incoming{Bytes: frame})
	}
	if frames, _ := b.take(0); len(frames) != 4 {
		t.Errorf("it kept %d frames", len(frames))
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Frame{Header: Header{Cluster: 7, Sender: 300}, Items: []Item{{Kind: KindMark, Contents: make([]byte, markLen)}, {Kind: KindRaft}}}.Encode())
	f.Add([]byte{0, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, encoded []byte) {
		frame, err := Parse(encoded, nil)
		if err != nil {
			return
		}
		if again, err := Parse(frame.Encode(), nil); err != nil || !reflect.DeepEqual(again, frame) {
			t.Errorf("%+v is read back as %+v: %v", frame, again, err)
		}
		link := newEnd("a", "b", 0).link
		for _, item := range frame.Items {
			if link.ReadMark(item.Contents) == nil && link.Congested() && link.full() {
				t.Error("a mark has closed the window")
			}
		}
	})
}
