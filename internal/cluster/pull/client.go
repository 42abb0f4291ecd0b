package pull

import (
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A rate lets the bytes of burst pass at once, and holds up no chunk for over maxPause.
const (
	burst    = 200 * time.Millisecond
	maxPause = time.Second
)

// Client is the pulls that a node makes, of which a subject has one at a time.
type Client struct {
	links   Links
	most    int
	rate    int64
	pulls   []*Pull
	ids     serials
	nextAsk time.Duration // what has come so far is paid for then
}

// Pull is one that is under way.
type Pull struct {
	Subject uint64
	Began   time.Duration
	Bytes   int64 // that have been accepted

	peer, id, have uint64
	offer          uint64 // that the first chunk came from
	next           uint64 // chunk
	size           int64  // of the snapshot, roughly
	paused         bool   // by the rate
	asked, heard   time.Duration
}

// Chunk is the next part of a pull.
type Chunk struct {
	Pull        *Pull
	Snapshot    *clusterpb.Snapshot
	First, Last bool
	Data        []byte // borrowed from the message

	offer uint64
}

// NewClient returns a client that has so many pulls at once, which together bring so many bytes
// in a second. A rate of zero is no limit.
func NewClient(links Links, most int, rate int64) *Client {
	return &Client{links: links, most: most, rate: rate}
}

// Start begins to pull a subject from a peer, unless that is under way or too much else is. The
// peer is told how far this node has come.
func (c *Client) Start(subject, peer, have uint64) {
	if c.Pulling(subject) || len(c.pulls) >= c.most {
		return
	}
	now := c.links.Now()
	p := &Pull{Subject: subject, Began: now, peer: peer, id: c.ids.next(now), have: have, heard: now}
	c.pulls = append(c.pulls, p)
	c.ask(p)
}

// Pulling reports whether a subject has a pull.
func (c *Client) Pulling(subject uint64) bool { return c.find(subject) != nil }

// Stop ends the pull of a subject, if it has one.
func (c *Client) Stop(subject uint64) {
	c.pulls = slices.DeleteFunc(c.pulls, func(p *Pull) bool { return p.Subject == subject })
}

// Remaining returns about how many bytes the pulls have yet to bring.
func (c *Client) Remaining() (bytes int64) {
	for _, p := range c.pulls {
		bytes += max(p.size-p.Bytes, 0)
	}
	return bytes
}

// Tick repeats the requests that may have been lost. It ends the pulls that have had no answer
// for too long, and returns their subjects.
func (c *Client) Tick() (abandoned []uint64) {
	for _, p := range c.pulls {
		switch {
		case c.links.Elapsed(p.peer, p.heard) > GiveUp:
			abandoned = append(abandoned, p.Subject)
		case p.paused && c.links.Now() >= c.nextAsk, !p.paused && c.links.Elapsed(p.peer, p.asked) > askAgain:
			c.ask(p)
		}
	}
	for _, subject := range abandoned {
		c.Stop(subject)
	}
	return abandoned
}

// Match reads a message from a peer, and returns its chunk if a pull waits for that one, or else
// nil. Unless the caller then accepts it or stops the pull, it is asked for again.
func (c *Client) Match(peer, subject uint64, message []byte) (*Chunk, error) {
	d := store.NewDecoder(message)
	var head clusterpb.PullChunk
	if err := clusterpb.Decode(d.Bytes(), &head); err != nil || d.Err() != nil || head.Snapshot == nil {
		return nil, store.ErrMalformed
	}
	p := c.find(subject)
	if p == nil || p.peer != peer || p.id != head.Pull || p.next != head.Number || p.next > 0 && p.offer != head.Offer {
		return nil, nil
	}
	p.size = head.Snapshot.Size
	return &Chunk{Pull: p, Snapshot: head.Snapshot, First: head.Number == 0, Last: head.Last, Data: d.Rest(), offer: head.Offer}, nil
}

// Accept moves a pull on past a chunk, or ends it after the last.
func (c *Client) Accept(chunk *Chunk) {
	now, p := c.links.Now(), chunk.Pull
	if c.rate > 0 {
		cost := time.Duration(int64(len(chunk.Data)) * int64(time.Second) / c.rate)
		c.nextAsk = min(max(c.nextAsk, now-burst)+cost, now+maxPause)
	}
	p.offer = chunk.offer
	p.next++
	p.heard = now
	p.Bytes += int64(len(chunk.Data))
	switch {
	case chunk.Last:
		c.Stop(p.Subject)
	case now < c.nextAsk:
		p.paused = true
	default:
		c.ask(p)
	}
}

func (c *Client) find(subject uint64) *Pull {
	for _, p := range c.pulls {
		if p.Subject == subject {
			return p
		}
	}
	return nil
}

func (c *Client) ask(p *Pull) {
	p.asked = c.links.Now()
	p.paused = false
	request := &clusterpb.PullRequest{Pull: p.id, Number: p.next, Have: p.have}
	c.links.SendRequest(p.peer, p.Subject, func(dst []byte) []byte { return clusterpb.Append(dst, request) })
}
