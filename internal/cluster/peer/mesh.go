// Package peer links the nodes of a cluster. It carries frames, which may be lost,
// and byte streams. Both are encrypted, and pass only between nodes that know the same
// secret. Frames of bulk have a link of their own, so that no others wait behind them.
//
// The secret proves membership and nothing more: which member is at an address is
// for the frames to say. All methods may be called concurrently.
package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
)

const (
	// MaxFrame is the length of the largest frame. A larger one is dropped.
	MaxFrame = 300 << 20
	// maxQueued bounds the bytes that wait for one link. One frame at a time may
	// wait beyond it, whatever its length; others are dropped.
	maxQueued = 64 << 20
	// maxStrangers bounds the connections that have yet to prove the secret. One
	// more closes the oldest, so that idle ones cannot keep a peer out.
	maxStrangers = 128

	// patience is how long a handshake may take, and a link may be silent.
	patience = 3 * time.Second
	// keepAliveEvery is how often the receiving end of a link shows that it is there.
	keepAliveEvery = 500 * time.Millisecond

	// forgetAfter is how long a peer is remembered with no link and nothing to send.
	forgetAfter = time.Minute
)

// Options configure a [Mesh].
type Options struct {
	// Address is this node's, as its peers dial it.
	Address string
	Secret  string
	// PreviousSecret, unless empty, is accepted too.
	PreviousSecret string
	// Receive is handed each frame, with its sender's Address. Calls for one link
	// never overlap. It may block, which holds up that link alone, but it must
	// return for [Mesh.Close] to.
	Receive func(from string, frame []byte)
	// Dial is nil for TCP. Its connections, and the listener's, must honour deadlines.
	Dial   func(ctx context.Context, address string) (net.Conn, error)
	Logger *slog.Logger
}

// Stats counts frames and their bytes. A frame that is lost inside a connection
// that breaks may count as sent.
type Stats struct {
	FramesSent, BytesSent         uint64
	FramesReceived, BytesReceived uint64
	FramesDropped, BytesDropped   uint64
}

// Mesh is one node's end of all its links. A link carries frames one way, from the
// node that dialled it.
type Mesh struct {
	opts     Options
	log      *slog.Logger
	keys     keyring
	listener net.Listener
	streams  *streamListener
	ctx      context.Context // ends with Close, and closes every connection
	cancel   context.CancelFunc
	running  sync.WaitGroup

	sent, received, dropped tally

	mu         sync.Mutex
	closed     bool
	queues     map[route]*sendQueue
	receivers  map[route]*receiver
	strangers  []*socket    // oldest first
	turnedAway []turnedAway // the latest last
}

// route names one of the two links to or from a peer.
type route struct {
	address string
	purpose byte
}

// New serves peers on a listener, which the mesh closes when it is closed itself.
// The first call with each secret takes a fraction of a second.
func New(l net.Listener, opts Options) (*Mesh, error) {
	switch {
	case opts.Secret == "":
		return nil, errors.New("the cluster's secret is empty; set cluster.secret to the same long random text on every node")
	case opts.Address == "" || len(opts.Address) > maxAddress:
		return nil, fmt.Errorf("this node's address has %d bytes; give one of 1 to %d that its peers can dial", len(opts.Address), maxAddress)
	case opts.Receive == nil:
		panic("peer: Options.Receive is nil")
	}
	keys, err := newKeyring(opts.Secret, opts.PreviousSecret)
	if err != nil {
		return nil, fmt.Errorf("deriving a key from cluster.secret: %w", err)
	}
	if opts.Dial == nil {
		opts.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	m := &Mesh{
		opts: opts, keys: keys, listener: l,
		log:    throttle.Logger(cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))),
		queues: map[route]*sendQueue{}, receivers: map[route]*receiver{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.streams = newStreamListener(m.ctx, l.Addr())
	m.running.Go(m.accept)
	return m, nil
}

// Stats returns the counts since the mesh was made.
func (m *Mesh) Stats() (s Stats) {
	s.FramesSent, s.BytesSent = m.sent.load()
	s.FramesReceived, s.BytesReceived = m.received.load()
	s.FramesDropped, s.BytesDropped = m.dropped.load()
	return s
}

// Close ends all links and streams, drops what is queued, and waits for calls of
// Receive to return.
func (m *Mesh) Close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.cancel()
	m.listener.Close()
	m.running.Wait()
}

// pause waits for a time, and reports whether the mesh is still open.
func (m *Mesh) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.ctx.Done():
		return false
	}
}
