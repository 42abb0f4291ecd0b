package store

import (
	"cmp"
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
	id := func(i int) uint64 { return messages[i].id }
	slices.SortStableFunc(cold, func(i, j int) int { return cmp.Compare(id(i), id(j)) })
	for len(cold) > 0 {
		n := 1
		for n < len(cold) && id(cold[n]) <= id(cold[n-1])+1 {
			n++
		}
		err := b.readRun(messages, entries, cold[:n])
		for _, i := range cold[:n] {
			if entries[i].Msg == nil {
				failed(i, b.whyMissing(messages[i], err))
			}
		}
		cold = cold[n:]
	}
	return entries
}

// readRun fills in the entries at some indexes, whose bodies are neighbours in the KV.
func (b *RetainedBodies) readRun(messages []*Retained, entries []Entry, run []int) error {
	from, to := messages[run[0]].id, messages[run[len(run)-1]].id+1
	return b.disk.kv.Scan(Key(keyRetainedBody, from), Key(keyRetainedBody, to), func(key, value []byte) bool {
		var body Body
		id, d := keyUint(key, 0), NewDecoder(value)
		body.Decode(&d)
		for ; len(run) > 0 && messages[run[0]].id <= id; run = run[1:] {
			if r := messages[run[0]]; r.id == id && d.Err() == nil && r.has(&body) {
				entries[run[0]].Msg = b.disk.mem.New(&body, 1)
			}
		}
		return len(run) > 0
	})
}

// whyMissing returns the error for a body that a read, which ended with err, did not bring.
func (b *RetainedBodies) whyMissing(r *Retained, err error) error {
	b.mu.Lock()
	held := r.holders > 0
	b.mu.Unlock()
	switch {
	case err != nil:
		return b.disk.Doubt(err)
	case !held:
		return ErrGone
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

// check reads every body, which a start does not.
func (b *RetainedBodies) check() error {
	return ScanNumbered(b.disk.kv, keyRetainedBody, func(_ uint64, d *Decoder) { new(Body).Decode(d) })
}
