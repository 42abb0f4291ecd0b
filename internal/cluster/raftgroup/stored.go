package raftgroup

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// What a driver stores, in the fields of package store. A batch of the journal is
//
//	| 0x80 | format | item … |
//
//	item = | itemState | group | hard state |
//	       | itemEntry | group | index | entry |
//	       | itemWipe | group |
//	       | itemChunk | group | chunk |
//	       | itemInstall | group | index | term | members |
//	       | itemDrop | group | applied |
//
// and a checkpoint has, with the entries that are yet to be applied,
//
//	'G' group:8 | format | hard state | stateless | applied | its term | members | entry … |
//
//	hard state = | term | vote | commit |
//	entry      = | term | type | data |
//	members    = | n | voter … | n | learner … |
const (
	format         = 1
	batchHeaderLen = 2
	keyGroup       = 'G'
	slack          = 1 << 10
)

const (
	itemState = iota + 1
	itemEntry
	itemWipe
	itemChunk
	itemInstall
	itemDrop
)

func startBatch(dst []byte) []byte { return append(dst[:0], shard.ReplicatedBatch, format) }

func checkFormat(version uint64) error {
	if version != format {
		return fmt.Errorf("the replicated log is in format %d, and this build reads format %d; run the version of Holdfast that wrote it", version, format)
	}
	return nil
}

func (h hardState) append(dst []byte) []byte { return store.AppendUint(dst, h.term, h.vote, h.commit) }

func decodeHardState(d *store.Decoder) hardState {
	return hardState{term: d.Uint(), vote: d.Uint(), commit: d.Uint()}
}

func appendEntry(dst []byte, e *pb.Entry) []byte {
	return store.AppendBytes(store.AppendUint(dst, e.GetTerm(), uint64(e.GetType())), e.Data)
}

// decodeEntry returns an entry that borrows its data.
func decodeEntry(d *store.Decoder, index uint64) *pb.Entry {
	term, kind, data := d.Uint(), d.Uint(), d.Bytes()
	if kind != uint64(pb.EntryNormal) && (kind != uint64(pb.EntryConfChange) || proto.Unmarshal(data, new(pb.ConfChange)) != nil) {
		d.Fail()
	}
	return newEntry(term, index, pb.EntryType(kind), data)
}

// newEntry makes one allocation of an entry and what its fields point to.
func newEntry(term, index uint64, kind pb.EntryType, data []byte) *pb.Entry {
	e := &struct {
		pb.Entry
		term, index uint64
		kind        pb.EntryType
	}{term: term, index: index, kind: kind}
	e.Term, e.Index, e.Type, e.Data = &e.term, &e.index, &e.kind, data
	return &e.Entry
}

func appendConf(dst []byte, conf *pb.ConfState) []byte {
	for _, ids := range [][]uint64{conf.GetVoters(), conf.GetLearners()} {
		dst = store.AppendUint(store.AppendUint(dst, uint64(len(ids))), ids...)
	}
	return dst
}

func decodeConf(d *store.Decoder) *pb.ConfState {
	conf := pb.EnsureConfState(nil)
	for _, ids := range []*[]uint64{&conf.Voters, &conf.Learners} {
		for range d.Count() {
			*ids = append(*ids, d.Uint())
		}
	}
	return conf
}

// encodeReadies puts in the batch what must be synced, and returns where the data of
// each entry ends in it.
func (d *Driver) encodeReadies() (ends []int) {
	d.batch = startBatch(d.batch)
	for _, r := range d.readies {
		if d.journal == nil || !r.mustSync() {
			continue
		}
		for _, e := range r.write.GetEntries() {
			d.batch = slices.Grow(d.batch, len(e.Data)+slack) // or what follows a large one would copy it again
			d.batch = appendEntry(store.AppendUint(d.batch, itemEntry, uint64(r.number), e.GetIndex()), e)
			ends = append(ends, len(d.batch))
		}
		d.batch = r.hardState().append(store.AppendUint(d.batch, itemState, uint64(r.number)))
	}
	return ends
}

// Replay takes a batch that the driver wrote to the journal, which ends at end.
func (d *Driver) Replay(batch []byte, end store.Position) error {
	in := store.NewDecoder(batch[1:])
	if err := checkFormat(in.Uint()); err != nil {
		return err
	}
	for in.More() {
		kind, number := in.Uint(), in.Uint()
		if number >= uint64(len(d.groups)) {
			return store.ErrMalformed
		}
		switch g := d.group(int(number)); kind {
		case itemState:
			g.hard = decodeHardState(&in)
		case itemEntry:
			e := decodeEntry(&in, in.Uint())
			e.Data = bytes.Clone(e.Data)
			if e.GetIndex() <= g.applied || e.GetIndex() > g.last()+1 {
				return fmt.Errorf("entry %d of group %d is out of place: %w", e.GetIndex(), number, store.ErrMalformed)
			}
			g.put(e, end-store.Position(in.Len()))
		case itemWipe:
			g.stateless = true
			g.spoilt = false
			d.host.Wipe(g.number)
		case itemChunk:
			chunk := in.Bytes()
			if g.spoilt {
				continue
			}
			err := d.host.ApplyChunk(g.number, chunk, end-store.Position(in.Len()))
			if err != nil && !errors.Is(err, ErrHalted) {
				return err
			}
			g.spoilt = err != nil
		case itemInstall:
			g.install(in.Uint(), in.Uint(), decodeConf(&in))
			g.stateless = g.spoilt
		case itemDrop:
			if applied := in.Uint(); applied >= g.applied && applied <= g.last() {
				g.drop(applied)
			} else {
				in.Fail()
			}
		default:
			in.Fail()
		}
	}
	return in.Err()
}

// Save adds the groups to a checkpoint that is being gathered at a position.
func (d *Driver) Save(c *store.Checkpoint, pos store.Position) {
	d.checkpointed = pos
	for _, g := range d.groups {
		if g == nil {
			continue
		}
		term, _ := g.Term(g.applied) // no entry is compacted before it is applied
		b := store.AppendUint(g.hard.append([]byte{format}), store.Bit(g.stateless), g.applied, term)
		b = appendConf(b, g.conf)
		for index := g.applied + 1; index <= g.last(); index++ {
			b = appendEntry(b, g.at(index).entry)
		}
		c.Set(store.Key(keyGroup, uint64(g.number)), b, nil)
	}
}

// Load reads the groups from the last checkpoint, which was gathered at a position.
func (d *Driver) Load(kv store.Reader, pos store.Position) (err error) {
	d.checkpointed = pos
	scanErr := store.ScanNumbered(kv, keyGroup, func(number uint64, in *store.Decoder) {
		err = checkFormat(in.Uint())
		if err != nil || number >= uint64(len(d.groups)) {
			in.Fail()
			return
		}
		g := d.group(int(number))
		hard, stateless := decodeHardState(in), in.Bool()
		g.install(in.Uint(), in.Uint(), decodeConf(in))
		g.hard = hard
		g.stateless = stateless
		for in.More() {
			e := decodeEntry(in, g.last()+1)
			e.Data = bytes.Clone(e.Data)
			g.put(e, 0)
		}
	})
	if err != nil {
		return err
	}
	return scanErr
}
