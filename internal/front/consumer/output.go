package consumer

import (
	"io"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// maxUnwritten is how many bytes may wait for the broker before there is no room for a message.
const maxUnwritten = 256 << 10

// output gathers packets for the goroutine that writes them, so that no sender waits for
// a broker which is itself waiting to be read.
type output struct {
	flushed chan struct{} // there is something to write
	taken   chan struct{} // the writer has made room

	mu        sync.Mutex
	unwritten []byte
	replies   int // in unwritten
}

func newOutput() *output {
	return &output{flushed: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

func (o *output) add(p packet.Packet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unwritten = p.Append(o.unwritten, packet.V5)
}

func (o *output) addReply(ack packet.Ack) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unwritten = ack.Append(o.unwritten, packet.V5)
	o.replies++
}

// backlog returns the bytes that the writer has yet to take, and how many replies they hold.
func (o *output) backlog() (bytes, replies int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.unwritten), o.replies
}

func (o *output) flush() {
	if bytes, _ := o.backlog(); bytes > 0 {
		signal(o.flushed)
	}
}

// swap takes what has gathered, and leaves an empty buffer in its place.
func (o *output) swap(empty []byte) []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	full := o.unwritten
	o.unwritten, o.replies = empty, 0
	return full
}

// writeTo writes what is flushed until done is closed.
func (o *output) writeTo(w io.Writer, done <-chan struct{}) {
	var buf []byte
	for {
		select {
		case <-o.flushed:
		case <-done:
			return
		}
		buf = o.swap(buf[:0])
		signal(o.taken)
		_, _ = w.Write(buf) // it fails only if the connection has ended, and the reader learns why
		if cap(buf) > 2*maxUnwritten {
			buf = nil
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
