package pull

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Source is a snapshot that is being read.
type Source interface {
	// Next hands the next chunk over. After [store.ErrMending] or [ErrReading] it is called again.
	Next() (chunk []byte, last bool, err error)
	Close()
}

// ErrReading says that another goroutine is reading the next chunk. [Server.Resume] is due after that.
var ErrReading = errors.New("the next chunk is being read")

// Open starts a snapshot for a peer that has come so far. It returns a nil Source to refuse.
type Open func(peer, subject, have uint64) (Source, *clusterpb.Snapshot)

// Server is the snapshots that a node offers: one for each peer and subject.
type Server struct {
	links  Links
	open   Open
	offers []*offer
	ids    serials
}

type offer struct {
	peer, subject uint64
	pull          uint64
	id            uint64 // a late request can make a second offer for one pull
	source        Source // nil after the last chunk
	snapshot      *clusterpb.Snapshot

	reading bool // the next has been asked for
	next    uint64
	chunk   []byte // the one before next, in case it is lost
	sent    int64
	asked   time.Duration
}

// NewServer returns a server with no offers.
func NewServer(links Links, open Open) *Server { return &Server{links: links, open: open} }

// Answer takes a peer's request. It returns [store.ErrMalformed] for one that it cannot read. Any
// other error is that of the source, whose offer has then been withdrawn.
func (s *Server) Answer(peer, subject uint64, message []byte) error {
	var request clusterpb.PullRequest
	if err := clusterpb.Decode(message, &request); err != nil {
		return err
	}
	o := s.offerFor(peer, subject, &request)
	if o == nil {
		return nil
	}
	o.asked = s.links.Now()
	return s.answer(o, request.Number)
}

// Resume answers the requests whose chunks have been read meanwhile. Its errors are [SourceError].
func (s *Server) Resume() (err error) {
	for i := len(s.offers) - 1; i >= 0; i-- { // an answer may withdraw its offer
		if o := s.offers[i]; o.reading {
			err = errors.Join(err, s.answer(o, o.next))
		}
	}
	return err
}

func (s *Server) answer(o *offer, number uint64) error {
	if number == o.next && o.source != nil {
		err := o.advance()
		o.reading = errors.Is(err, ErrReading)
		if o.reading || errors.Is(err, store.ErrMending) {
			return nil // it is asked for again
		}
		if err != nil {
			s.withdraw(func(other *offer) bool { return other == o })
			return &SourceError{Cause: err}
		}
	}
	if number+1 == o.next {
		s.send(o, number)
	}
	return nil
}

// SourceError is the failure of a [Source], which is no fault of the peer that asked.
type SourceError struct{ Cause error }

func (e *SourceError) Error() string { return e.Cause.Error() }

// offerFor returns nil if there is none, and the request cannot begin one.
func (s *Server) offerFor(peer, subject uint64, request *clusterpb.PullRequest) *offer {
	old := s.find(peer, subject)
	if old != nil && old.pull == request.Pull {
		return old
	}
	if request.Number != 0 {
		return nil
	}
	source, snapshot := s.open(peer, subject, request.Have)
	if source == nil {
		return nil
	}
	s.withdraw(func(o *offer) bool { return o == old })
	o := &offer{peer: peer, subject: subject, pull: request.Pull, id: s.ids.next(s.links.Now()), source: source, snapshot: snapshot}
	s.offers = append(s.offers, o)
	return o
}

func (s *Server) send(o *offer, number uint64) {
	s.links.SendChunk(o.peer, o.subject, func(dst []byte) []byte {
		if number+1 != o.next { // the peer has had another copy
			return nil
		}
		head := &clusterpb.PullChunk{Pull: o.pull, Offer: o.id, Number: number, Last: o.source == nil, Snapshot: o.snapshot}
		dst = store.AppendBytes(dst, clusterpb.Append(nil, head))
		const slack = 1 << 10 // or what follows a large chunk would copy it again
		return append(slices.Grow(dst, len(o.chunk)+slack), o.chunk...)
	})
}

func (o *offer) advance() error {
	chunk, last, err := o.source.Next()
	if err != nil {
		return err
	}
	o.chunk = chunk
	o.next++
	o.sent += int64(len(chunk))
	if last {
		o.source.Close()
		o.source = nil
	}
	return nil
}

// Progress is how far an offer has come.
type Progress struct {
	Sent int64 // bytes
	Done bool  // the last chunk has been sent
}

// Progress returns that of the offer of a subject to a peer, if there is one.
func (s *Server) Progress(peer, subject uint64) (p Progress, offered bool) {
	o := s.find(peer, subject)
	if o == nil {
		return Progress{}, false
	}
	return Progress{Sent: o.sent, Done: o.source == nil}, true
}

// Withdraw ends the offers of a subject.
func (s *Server) Withdraw(subject uint64) {
	s.withdraw(func(o *offer) bool { return o.subject == subject })
}

// Tick ends the offers that nobody asks for.
func (s *Server) Tick() {
	s.withdraw(func(o *offer) bool { return s.links.Elapsed(o.peer, o.asked) > GiveUp })
}

func (s *Server) find(peer, subject uint64) *offer {
	for _, o := range s.offers {
		if o.peer == peer && o.subject == subject {
			return o
		}
	}
	return nil
}

func (s *Server) withdraw(unwanted func(*offer) bool) {
	s.offers = slices.DeleteFunc(s.offers, func(o *offer) bool {
		if !unwanted(o) {
			return false
		}
		if o.source != nil {
			o.source.Close()
		}
		return true
	})
}
