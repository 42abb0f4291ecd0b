package pull

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const subject, peer = 3, 9

// world is a client, a server, and the messages between them.
type world struct {
	t      testing.TB
	now    time.Duration
	client *Client
	server *Server

	requests, chunks [][]byte
	opened, closed   int
	failure          error // of the source's next chunk
	got              string
	done             bool
}

// source has five chunks, each of which is the number of its opening.
type source struct {
	world      *world
	name, left int
}

func (s *source) Next() ([]byte, bool, error) {
	if s.world.failure != nil {
		return nil, false, s.world.failure
	}
	s.left--
	return fmt.Append(nil, s.name%10), s.left == 0, nil
}

func (s *source) Close() { s.world.closed++ }

func newWorld(t testing.TB, rate int64) *world {
	w := &world{t: t}
	w.client = NewClient(w, 2, rate)
	w.server = NewServer(w, func(_, _, _ uint64) (Source, *clusterpb.Snapshot) {
		w.opened++
		return &source{world: w, name: w.opened, left: 5}, &clusterpb.Snapshot{Size: 5}
	})
	w.client.Start(subject, peer, 0)
	return w
}

func (w *world) SendRequest(_, _ uint64, build func([]byte) []byte) {
	w.requests = append(w.requests, build(nil))
}

func (w *world) SendChunk(_, _ uint64, build func([]byte) []byte) {
	w.chunks = append(w.chunks, build(nil))
}

func (w *world) Now() time.Duration                                  { return w.now }
func (w *world) Elapsed(_ uint64, since time.Duration) time.Duration { return w.now - since }

func (w *world) pass(d time.Duration) (abandoned []uint64) {
	w.now += d
	w.server.Tick()
	return w.client.Tick()
}

func (w *world) answer(request []byte) {
	if err := w.server.Answer(peer, subject, request); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) take(message []byte) {
	chunk, err := w.client.Match(peer, subject, message)
	if err != nil {
		w.t.Fatal(err)
	}
	if chunk == nil {
		return
	}
	if chunk.First {
		w.got = ""
	}
	w.got += string(chunk.Data)
	w.done = chunk.Last
	w.client.Accept(chunk)
}

// exchange delivers what has been sent so far, and the answers to that.
func (w *world) exchange() {
	requests := w.requests
	w.requests = nil
	for _, request := range requests {
		w.answer(request)
	}
	chunks := w.chunks
	w.chunks = nil
	for _, chunk := range chunks {
		w.take(chunk)
	}
}

// Any of the last few messages may come next, again, or never.
func TestASnapshotArrivesWholeOverAnyNetwork(t *testing.T) {
	for seed := range uint64(200) {
		w, random := newWorld(t, 0), rand.New(rand.NewPCG(seed, 0))
		recent := func(sent [][]byte) []byte { return sent[len(sent)-1-random.IntN(1+random.IntN(min(len(sent), 8)))] }
		for round := 0; !w.done; round++ {
			switch roll := random.IntN(100); {
			case round > 100_000:
				t.Fatalf("seed %d: it never ends", seed)
			case roll < 3:
				w.pass(time.Duration(random.IntN(1000)) * time.Millisecond)
				w.client.Start(subject, peer, 0)
			case roll < 4:
				w.server.Withdraw(subject)
			case roll < 50:
				w.answer(recent(w.requests))
			case len(w.chunks) > 0:
				w.take(recent(w.chunks))
			}
		}
		w.pass(2 * GiveUp)
		if w.got != strings.Repeat(w.got[:1], 5) || w.client.Pulling(subject) || w.opened != w.closed {
			t.Errorf("seed %d: it got %q, and %d of %d sources are closed", seed, w.got, w.closed, w.opened)
		}
	}
}

func TestAPullWithNoAnswerIsRepeatedAndThenAbandoned(t *testing.T) {
	w := newWorld(t, 0)
	if abandoned := w.pass(askAgain + 1); len(w.requests) != 2 || abandoned != nil {
		t.Errorf("it has asked %d times, and abandoned %v", len(w.requests), abandoned)
	}
	if abandoned := w.pass(GiveUp); !slices.Equal(abandoned, []uint64{subject}) || w.client.Pulling(subject) {
		t.Errorf("it has abandoned %v", abandoned)
	}
}

func TestPullsAreLimitedInNumberAndRate(t *testing.T) {
	w := newWorld(t, 2)
	for !w.done {
		w.exchange()
		w.pass(50 * time.Millisecond)
	}
	if want := 2*time.Second - burst; w.now < want || w.now > want+askAgain {
		t.Errorf("five bytes at two a second took %v", w.now)
	}
	for other := range uint64(3) {
		w.client.Start(other, peer, 0)
	}
	if !w.client.Pulling(1) || w.client.Pulling(2) {
		t.Error("it does not have two pulls at once")
	}
}

func TestASourceThatIsBeingMendedIsWaitedFor(t *testing.T) {
	w := newWorld(t, 0)
	w.exchange()
	w.failure = store.ErrMending
	w.exchange()
	w.failure = nil
	for !w.done {
		w.pass(askAgain + 1)
		w.exchange()
	}
	if w.got != "11111" {
		t.Errorf("it got %q", w.got)
	}
}

func TestASourceThatFailsIsWithdrawn(t *testing.T) {
	w := newWorld(t, 0)
	w.failure = store.ErrMalformed
	err := w.server.Answer(peer, subject, w.requests[0])
	_, offered := w.server.Progress(peer, subject)
	if _, ok := errors.AsType[*SourceError](err); !ok || offered || w.closed != 1 {
		t.Errorf("got %v; it is still offered: %t", err, offered)
	}
}

func FuzzMessages(f *testing.F) {
	w := newWorld(f, 0)
	w.answer(w.requests[0])
	f.Add(w.requests[0], w.chunks[0])
	f.Fuzz(func(t *testing.T, request, message []byte) {
		w := newWorld(t, 1)
		w.exchange()
		requestErr := w.server.Answer(peer, subject, request)
		chunk, err := w.client.Match(peer, subject, message)
		if err := cmp.Or(requestErr, err); err != nil && !errors.Is(err, store.ErrMalformed) {
			t.Fatal(err)
		}
		if chunk != nil {
			w.client.Accept(chunk)
		}
		w.pass(2 * GiveUp)
		if w.opened != w.closed || w.client.Pulling(subject) {
			t.Errorf("%d of %d sources are closed", w.closed, w.opened)
		}
	})
}
