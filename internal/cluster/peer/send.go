package peer

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/backoff"
)

// frameOverhead is charged for each queued frame, so that empty ones are bounded too.
const frameOverhead = 32

// sendQueue is what waits for one link. One goroutine dials for it and empties it.
type sendQueue struct {
	to   route
	wake chan struct{} // told when frames stops being empty

	// Mesh.mu guards these.
	waiting batch
	writing load
	problem error
}

type batch struct {
	frames [][]byte
	load
}

// load is the share of a peer's allowance that some frames take.
type load struct {
	bytes int
	extra bool // one of them did not fit, and is not counted in bytes
}

// Send queues a frame for a peer, and never blocks. The frame is handed over and
// never modified, so several peers may be sent the same one.
//
// Without a link, the frame waits for the next attempt to make one, and is dropped
// if that fails. A link that carries nothing for three seconds is taken for broken.
// Frames never overtake each other.
func (m *Mesh) Send(to string, frame []byte) { m.send(route{address: to, purpose: forFrames}, frame) }

// SendBulk is Send on a second link, or on the first for as long as no second can be made.
func (m *Mesh) SendBulk(to string, frame []byte) { m.send(route{address: to, purpose: forBulk}, frame) }

func (m *Mesh) send(to route, frame []byte) {
	o, first := m.enqueue(to, frame)
	if o == nil {
		m.dropped.add(frame)
	} else if first {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

// enqueue returns nil if it refuses the frame.
func (m *Mesh) enqueue(to route, frame []byte) (o *sendQueue, first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || len(frame) > MaxFrame {
		return nil, false
	}
	o = m.queues[to]
	if o == nil {
		o = m.openQueue(to)
	}
	switch cost := len(frame) + frameOverhead; {
	case o.waiting.bytes+o.writing.bytes+cost <= maxQueued:
		o.waiting.bytes += cost
	case !o.waiting.extra && !o.writing.extra:
		o.waiting.extra = true
	default:
		return nil, false
	}
	o.waiting.frames = append(o.waiting.frames, frame)
	return o, len(o.waiting.frames) == 1
}

func (m *Mesh) openQueue(to route) *sendQueue {
	o := &sendQueue{to: to, wake: make(chan struct{}, 1)}
	m.queues[to] = o
	m.running.Go(func() { m.keepLinked(o) })
	return o
}

// Problem returns why the last attempt to link to a peer failed. It is nil if that
// succeeded, or if nothing has been sent there lately.
func (m *Mesh) Problem(address string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.queues[route{address: address, purpose: forFrames}]; o != nil {
		return o.problem
	}
	return nil
}

// redial is the wait between tries to reach a peer.
var redial = backoff.Doubling{First: 10 * time.Millisecond, Longest: 250 * time.Millisecond}

func (m *Mesh) keepLinked(o *sendQueue) {
	defer m.discard(o)
	for waits := 0; m.awaitFrames(o); waits++ {
		c, err := m.connect(m.ctx, o.to.address, o.to.purpose)
		m.report(o, err)
		if err != nil {
			m.divert(o)
		} else {
			began := time.Now()
			err := m.transmit(o, c)
			if m.ctx.Err() == nil {
				m.log.Log(m.ctx, o.level(slog.LevelWarn), "lost the link to a peer", "peer", o.to.address, "error", err)
			}
			if time.Since(began) > redial.Longest {
				waits = 0
			}
		}
		if !m.pause(redial.Wait(waits)) {
			return
		}
	}
}

// awaitFrames reports whether there is something to send. If not, o is finished.
func (m *Mesh) awaitFrames(o *sendQueue) bool {
	for idle := false; ; {
		m.mu.Lock()
		some := len(o.waiting.frames) > 0
		if idle && !some {
			delete(m.queues, o.to)
		}
		m.mu.Unlock()
		if some || idle {
			return some
		}
		select {
		case <-o.wake:
		case <-time.After(forgetAfter):
			idle = true
		case <-m.ctx.Done():
			return false
		}
	}
}

// report records how an attempt to link ended, and logs it if that is news.
func (m *Mesh) report(o *sendQueue, err error) {
	m.mu.Lock()
	before := o.problem
	o.problem = err
	m.mu.Unlock()
	switch {
	case m.ctx.Err() != nil:
	case err == nil:
		m.log.Log(m.ctx, o.level(slog.LevelInfo), "linked to a peer", "peer", o.to.address)
	case before == nil || rootCause(before) != rootCause(err):
		m.log.Log(m.ctx, o.level(slog.LevelWarn), "cannot link to a peer", "peer", o.to.address, "error", err)
	}
}

// rootCause leaves out what differs with each attempt, like the local port.
func rootCause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

// level keeps the second link from repeating what the first one logs.
func (o *sendQueue) level(usual slog.Level) slog.Level {
	if o.to.purpose == forBulk {
		return slog.LevelDebug
	}
	return usual
}

// divert deals with the frames of a link that could not be made. A peer that heard only
// those of the first would pass for well, and hold up all that needs it.
func (m *Mesh) divert(o *sendQueue) {
	if o.to.purpose != forBulk {
		m.discard(o)
		return
	}
	for _, frame := range m.empty(o) {
		m.Send(o.to.address, frame)
	}
}

func (m *Mesh) discard(o *sendQueue) { m.dropped.add(m.empty(o)...) }

func (m *Mesh) empty(o *sendQueue) (frames [][]byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	frames = o.waiting.frames
	o.waiting = batch{}
	return frames
}

// transmit writes whatever is queued, a batch at a time, until the link breaks.
func (m *Mesh) transmit(o *sendQueue, c secured) error {
	// Frames are packed into whole records, and records into one write.
	records := bufio.NewWriterSize(c.Conn, recordBytes)
	c.socket.out = bufio.NewWriterSize(c.socket.Conn, burstBytes)
	broken := make(chan error, 1)
	m.running.Go(func() {
		broken <- watchKeepAlives(c)
		c.Close() // which ends a write that is stuck
	})

	var frames [][]byte
	for {
		m.mu.Lock()
		spare := frames[:0]
		frames = o.waiting.frames
		o.writing = o.waiting.load
		o.waiting = batch{frames: spare}
		m.mu.Unlock()
		if len(frames) > 0 {
			for _, frame := range frames {
				writeFrame(records, frame)
			}
			err := records.Flush()
			m.mu.Lock()
			o.writing = load{}
			m.mu.Unlock()
			if err == nil {
				err = c.socket.flush()
			}
			if err != nil {
				m.dropped.add(frames...)
				c.Close()
				if cause := <-broken; errors.Is(cause, errSilent) {
					return cause
				}
				return err
			}
			m.sent.add(frames...)
			clear(frames)
		}
		select {
		case <-o.wake:
		case err := <-broken:
			return err
		}
	}
}

var errSilent = fmt.Errorf("it was silent for %v", patience)

func watchKeepAlives(c secured) error {
	for {
		if err := readKeepAlive(impatient{c}); errors.Is(err, os.ErrDeadlineExceeded) {
			return errSilent
		} else if err != nil {
			return err
		}
	}
}
