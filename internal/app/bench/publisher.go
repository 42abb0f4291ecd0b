package bench

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

const (
	// A window of at most inlineBytes fits any socket's send buffer, so whoever
	// opens it can refill it without blocking. A larger one needs a goroutine of
	// its own: a subscriber blocked in a write would stop reading, and a broker
	// may be waiting for just that before it takes more.
	inlineBytes = 32 << 10
	// A burst is split into writes of about writeBytes.
	writeBytes = 256 << 10

	packetIDs = 65535
	ackSize   = 4
	unlimited = math.MaxUint64
)

// publisher sends numbered messages to a topic of its own, as its window allows.
type publisher struct {
	run   *run
	index int
	id    string
	topic []byte

	// Set by connect.
	conn  *conn
	head  []byte        // a PUBLISH up to its payload
	quota uint64        // the window, cut to the broker's Receive Maximum
	wake  chan struct{} // nil if the window is refilled inline

	writing sync.Mutex // keeps bursts in order; taken before mu
	out     []byte

	mu       sync.Mutex
	limit    uint64   // messages are numbered below it
	credit   uint64   // messages that the rate cap allows
	sent     uint64   // messages handed to the socket, or about to be
	acked    uint64   // all messages below it are acknowledged
	early    []bool   // those above it that are too: a ring whose size is a power of two
	received []uint64 // how far each subscriber has got
	floor    uint64   // the least of received
	atFloor  int      // how many subscribers are there
	away     bool     // the subscribers are offline, and do not hold the window
}

func (r *run) addPublisher() *publisher {
	i := len(r.publishers)
	p := &publisher{run: r, index: i, id: r.clientID('p', i), topic: []byte(r.topic(i))}
	if r.cfg.Rate == 0 {
		p.credit = unlimited
	}
	r.publishers = append(r.publishers, p)
	return p
}

func (p *publisher) connect() error {
	r, cfg := p.run, p.run.cfg
	c, err := r.dial(p.id, cfg.address(p.index), ackSize*cfg.InFlight)
	if err != nil {
		return err
	}
	publish := packet.Publish{QoS: byte(cfg.QoS), Topic: p.topic, Payload: r.payloads.random[:cfg.Payload]}
	size := publish.Size(cfg.Version)
	if most := c.connack.Props.Int(packet.MaximumPacketSize, packet.MaxSize); uint32(size) > most { // [MQTT-3.2.2-15]
		c.close()
		return fmt.Errorf("the broker takes no packet above %d bytes; use a smaller payload", most)
	}
	p.conn, p.head = c, publish.AppendHead(nil, cfg.Version)
	p.quota = uint64(cfg.InFlight)
	if cfg.QoS > 0 { // [MQTT-3.3.4-7]
		p.quota = min(p.quota, uint64(c.connack.Props.Int(packet.ReceiveMaximum, packetIDs)))
		p.early = make([]bool, 1<<bits.Len64(p.quota-1))
	}
	if cfg.InFlight > inlineBytes/size {
		p.wake = make(chan struct{}, 1)
		r.workers.Go(p.writeLoop)
	}
	return r.serve(p.id, c, p.readLoop)
}

// refill sends what the window allows. Whoever may have opened it calls this.
func (p *publisher) refill() {
	if p.wake == nil {
		p.send()
		return
	}
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *publisher) writeLoop() {
	for {
		select {
		case <-p.wake:
			p.send()
		case <-p.run.ctx.Done():
			return
		}
	}
}

func (p *publisher) send() {
	p.writing.Lock()
	defer p.writing.Unlock()
	for seq, end := p.reserve(); seq < end; {
		seq = p.encode(seq, end)
		if err := p.conn.write(p.out); err != nil {
			// The reader reports it, and may yet find the broker's reason.
			return
		}
	}
}

// reserve takes the numbers of all messages that may be sent now.
func (p *publisher) reserve() (from, to uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from, to = p.sent, min(p.limit, p.acked+p.quota)
	if !p.away && !p.run.cfg.Unpaced {
		to = min(to, p.floor+uint64(p.run.cfg.InFlight))
	}
	if to <= from {
		return 0, 0
	}
	n := min(to-from, p.credit)
	p.credit -= n
	p.sent += n
	if p.run.cfg.QoS == 0 {
		p.acked = p.sent
	}
	return from, p.sent
}

// encode fills out with messages from seq on, and returns the first left over.
func (p *publisher) encode(seq, end uint64) uint64 {
	r := p.run
	idFromEnd := 2
	if r.cfg.Version == packet.V5 {
		idFromEnd++ // the length of no properties
	}
	out, now := p.out[:0], r.now()
	sent, lagging := now, r.cfg.OpenLoop && r.timing.Load()
	for ; seq < end && len(out) < writeBytes; seq++ {
		out = append(out, p.head...)
		if r.cfg.QoS > 0 {
			binary.BigEndian.PutUint16(out[len(out)-idFromEnd:], uint16(seq%packetIDs+1))
		}
		if r.cfg.OpenLoop {
			sent = r.due(seq*uint64(len(r.publishers)) + uint64(p.index))
		}
		if lagging {
			r.lag.add(now-sent, 1)
		}
		out = r.payloads.append(out, stamp{seq: seq, sent: sent, publisher: uint32(p.index)})
	}
	p.out = out
	return seq
}

func (p *publisher) readLoop() error {
	var releases []byte
	for {
		var err error
		if releases, err = p.readAcks(releases[:0]); err != nil {
			return err
		}
		if err := p.conn.write(releases); err != nil {
			return err
		}
		p.refill()
		if err := p.conn.fill(); err != nil {
			return err
		}
	}
}

// readAcks handles the packets that have been read, and appends a PUBREL to
// releases for each PUBREC.
func (p *publisher) readAcks(releases []byte) ([]byte, error) {
	c, qos := p.conn, p.run.cfg.QoS
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		h, body, err := c.next()
		if h.Size == 0 {
			return releases, err
		}
		final := qos == 1 && h.Type == packet.PUBACK || qos == 2 && h.Type == packet.PUBCOMP
		if !final && (qos != 2 || h.Type != packet.PUBREC) {
			if err := c.other(h, body); err != nil {
				return nil, err
			}
			continue
		}
		var ack packet.Ack
		if err := ack.Decode(h, body, c.version); err != nil {
			return nil, err
		}
		if ack.Code.Failed() {
			return nil, fmt.Errorf("the broker refused a message: %s", reason(ack.Code, ack.Props))
		}
		ahead := (uint64(ack.ID) - 1 + packetIDs - p.acked%packetIDs) % packetIDs
		if ahead >= p.sent-p.acked {
			return nil, fmt.Errorf("the broker sent %v for packet %d, which is not in flight", h.Type, ack.ID)
		}
		if !final {
			ack = packet.Ack{Type: packet.PUBREL, ID: ack.ID}
			releases = ack.Append(releases, c.version)
			continue
		}
		p.complete(p.acked + ahead)
	}
}

// complete notes a message's last acknowledgement, in whatever order it comes.
func (p *publisher) complete(seq uint64) {
	mask := uint64(len(p.early) - 1)
	p.early[seq&mask] = true
	for p.early[p.acked&mask] {
		p.early[p.acked&mask] = false
		p.acked++
	}
}

// addSubscriber returns the slot under which a new subscriber reports.
func (p *publisher) addSubscriber() int {
	p.received = append(p.received, 0)
	p.atFloor++
	return len(p.received) - 1
}

// reached notes that a subscriber has got past every message below next.
func (p *publisher) reached(slot int, next uint64) {
	p.mu.Lock()
	if p.received[slot] == p.floor {
		p.atFloor--
	}
	p.received[slot] = next
	opened := p.atFloor == 0
	if opened {
		p.floor = slices.Min(p.received)
		for _, n := range p.received {
			if n == p.floor {
				p.atFloor++
			}
		}
	}
	p.mu.Unlock()
	if opened {
		p.refill()
	}
}

// allow lets n more messages be sent, or any number if n is unlimited.
func (p *publisher) allow(n uint64) {
	p.mu.Lock()
	p.limit = p.sent + min(n, unlimited-p.sent)
	p.mu.Unlock()
	p.refill()
}

// finish lets no more be sent, but for its share of the run's first owed messages.
func (p *publisher) finish(owed uint64) {
	n := uint64(len(p.run.publishers))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = max(p.sent, (owed+n-1-uint64(p.index))/n)
}

// grant adds to what the rate cap allows, up to most.
func (p *publisher) grant(n, most uint64) {
	p.mu.Lock()
	p.credit = min(p.credit+n, most)
	p.mu.Unlock()
	p.refill()
}

func (p *publisher) setAway(away bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.away = away
}

// writeOff gives up on the messages in flight. No more may be sent.
func (p *publisher) writeOff() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.floor, p.atFloor = p.sent, len(p.received)+1 // more than can leave it, so it stays
}

// flight is a publisher's position at one moment.
type flight struct {
	sent, acked                  uint64
	unsent, unacked, undelivered uint64
	away                         bool
}

func (p *publisher) flight() flight {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := flight{sent: p.sent, acked: p.acked, unsent: p.limit - p.sent, unacked: p.sent - p.acked, away: p.away}
	if !p.away {
		f.undelivered = p.sent - p.floor
	}
	return f
}

func (f flight) waiting() bool { return f.unacked > 0 || f.undelivered > 0 }
