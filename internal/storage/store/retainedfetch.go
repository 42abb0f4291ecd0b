package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Fetch is [Disk.Fetch] for retained messages. It returns an entry for each, which has only the
// body. One that has been released may fail with [ErrGone], unless it is pinned.
func (b *RetainedBodies) Fetch(messages []*Retained, failed func(i int, err error)) []Entry {
	entries := make([]Entry, len(messages))
	var cold []int
	for i, r := range messages {
		entries[i].Msg = r.Resident()
		if entries[i].Msg == nil {
			cold = append(cold, i)
		}
	}
	b.read(messages, cold, func(i int, body *Body, err error) {
		if body == nil {
			failed(i, b.whyMissing(messages[i], err))
			return
		}
		entries[i].Msg = b.disk.mem.New(body, 1)
	})
	return entries
}

// reader returns the KV to read bodies from. A damaged block of them does not stop a single broker.
// It does stop a node that has peers, which is then refilled.
func (b *RetainedBodies) reader() Reader {
	if prober, ok := b.disk.kv.(Prober); ok && !b.disk.hasPeers {
		return probing{prober}
	}
	return b.disk.kv
}

type probing struct{ Prober }

func (p probing) Scan(from, to []byte, visit func(key, value []byte) bool) error {
	return p.Probe(from, to, visit)
}

// bodyVisitor is lent the body of the message at an index. That is nil if it is missing or fails
// its checksum, or if the KV gave an error.
type bodyVisitor func(i int, body *Body, err error)

// read visits the messages at some indexes, which it sorts. Their bodies have been written.
func (b *RetainedBodies) read(messages []*Retained, indexes []int, visit bodyVisitor) {
	id := func(i int) uint64 { return messages[i].id }
	slices.SortStableFunc(indexes, func(i, j int) int { return cmp.Compare(id(i), id(j)) })
	for len(indexes) > 0 {
		n := 1
		for n < len(indexes) && id(indexes[n]) <= id(indexes[n-1])+1 {
			n++
		}
		b.readRun(messages, indexes[:n], visit)
		indexes = indexes[n:]
	}
}

// readRun is read for bodies that are neighbours in the KV.
func (b *RetainedBodies) readRun(messages []*Retained, run []int, visit bodyVisitor) {
	from, to, rest := messages[run[0]].id, messages[run[len(run)-1]].id+1, run
	var body Body
	err := b.reader().Scan(Key(keyRetainedBody, from), Key(keyRetainedBody, to), func(key, value []byte) bool {
		id, d := keyUint(key, 0), NewDecoder(value)
		body = Body{}
		body.Decode(&d)
		for ; len(rest) > 0 && messages[rest[0]].id <= id; rest = rest[1:] {
			if r := messages[rest[0]]; r.id == id && d.Err() == nil && r.has(&body) {
				visit(rest[0], &body, nil)
			} else {
				visit(rest[0], nil, nil)
			}
		}
		return len(rest) > 0
	})
	for n, i := range rest {
		if errors.Is(err, ErrBadBlock) && len(run) > 1 { // it may lie beyond that block
			b.readRun(messages, rest[n:n+1], visit)
		} else {
			visit(i, nil, err)
		}
	}
}

// whyMissing returns the error for a body that a read, which ended with err, did not bring.
func (b *RetainedBodies) whyMissing(r *Retained, err error) error {
	b.mu.Lock()
	held := r.holders > 0
	b.mu.Unlock()
	switch {
	case err != nil && (b.disk.hasPeers || !errors.Is(err, ErrBadBlock)):
		return b.disk.Doubt(err)
	case !held:
		return ErrGone
	case err != nil:
		return fmt.Errorf("%w: the one that is retained on %.100q: %w", ErrLost, r.Topic(), err)
	case b.disk.hasPeers:
		return b.disk.Doubt(fmt.Errorf("%w: the retained message of %.100q is missing or fails its checksum", ErrDamaged, r.Topic()))
	}
	return fmt.Errorf("%w: the one that is retained on %.100q; publish it again, or delete it", ErrLost, r.Topic())
}

// visitBytes is about how much Visit reads at once.
const visitBytes = 256 << 10

// Visit lends the body of each message in turn, or says why it cannot, until visit returns false.
// It reports whether that never happened. It waits for the disk.
func (b *RetainedBodies) Visit(messages []*Retained, visit func(i int, body *Body, problem error) bool) (more bool) {
	more = true
	for from, to := 0, 0; more && from < len(messages); from = to {
		for size := 0; to < len(messages) && size < visitBytes; to++ {
			size += messages[to].Len()
		}
		problems := map[int]error{}
		var body Body
		for i, e := range b.Fetch(messages[from:to], func(i int, err error) { problems[i] = err }) {
			if e.Msg == nil {
				more = more && visit(from+i, nil, problems[i])
				continue
			}
			e.Msg.View(&body)
			more = more && visit(from+i, &body, nil)
			if e.Msg.counted {
				b.disk.mem.Release(e.Msg)
			}
		}
	}
	return more
}
