package promise

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

// wire is one connection of a client that connects again whenever that ends.
type wire struct {
	net.Conn
	in *packet.Reader
}

// send leaves a failure for the next read to find.
func (w wire) send(p packet.Packet) { _, _ = w.Write(p.Append(nil, packet.V5)) }

// stayConnected calls serve for one connection after another, until the context ends.
func stayConnected(ctx context.Context, address func() string, hello *packet.Connect, serve func(wire)) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		conn, err := net.Dial("tcp", address())
		if err != nil {
			continue
		}
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		w := wire{conn, packet.NewReader(conn, packet.V5)}
		w.send(hello)
		p, _ := w.in.Read()
		if ack, ok := p.(*packet.Connack); ok && !ack.Code.Failed() {
			serve(w)
		}
		stop()
		conn.Close()
	}
}

// source publishes numbered messages at QoS 2, so that each enters each queue exactly once.
type source struct {
	topicOf func(n int) string
	wanted  atomic.Int64
	acked   atomic.Int64 // those before it have had their PUBREC
	done    int64        // and their PUBCOMP
}

func (s *source) serve(ctx context.Context, w wire) {
	for ctx.Err() == nil {
		id, n := uint16(s.done%0xFFFF+1), s.done
		switch {
		case s.acked.Load() > n:
			w.send(&packet.Ack{Type: packet.PUBREL, ID: id})
		case n < s.wanted.Load():
			w.send(&packet.Publish{QoS: 2, ID: id, Topic: []byte(s.topicOf(int(n))), Payload: fmt.Append(nil, n)})
		default:
			time.Sleep(time.Millisecond)
			continue
		}
		p, _ := w.in.Read()
		switch ack, ok := p.(*packet.Ack); {
		case !ok:
			return
		case ack.Type == packet.PUBCOMP:
			s.done++
		case !ack.Code.Failed():
			s.acked.Add(1)
		}
	}
}

// reaction is what a consumer does with a message.
type reaction int

const (
	accept reaction = iota
	refuse
	crash
)

// receipts counts what the consumers of one queue have accepted. It is safe for concurrent use.
type receipts struct {
	mu       sync.Mutex
	accepted map[string]int // by payload
}

func (r *receipts) count(payload string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted[payload]
}

func (r *receipts) consume(w wire, react func(*packet.Publish) reaction) {
	for {
		next, _ := w.in.Read()
		p, ok := next.(*packet.Publish)
		if !ok {
			return
		}
		switch react(p) {
		case crash:
			return
		case refuse:
			w.send(&packet.Ack{Type: packet.PUBACK, ID: p.ID, Code: packet.UnspecifiedError})
		case accept:
			r.mu.Lock()
			r.accepted[string(p.Payload)]++
			r.mu.Unlock()
			w.send(&packet.Ack{Type: packet.PUBACK, ID: p.ID})
		}
	}
}
