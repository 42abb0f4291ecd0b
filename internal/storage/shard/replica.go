package shard

import (
	"errors"
	"maps"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/deque"
	"github.com/holdfast-mqtt/holdfast/internal/base/guard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// In a cluster each shard has a log of its own, and no record touches another
// shard. Any node may send a shard batches, which it numbers in sequence. An entry
// of the shard's log is one of those:
//
//	entry = | cluster version | slot | epoch | number | record … |

// Origin places a batch among those that one node has sent to a shard.
type Origin struct {
	Version uint64 // of the cluster, when it was made: what its records may be and mean
	Slot    uint64 // the member
	Epoch   uint64 // which starts its numbers afresh, and fences those before
	Number  uint64
}

// Append starts an entry.
func (o Origin) Append(dst []byte) []byte {
	return store.AppendUint(dst, o.Version, o.Slot, o.Epoch, o.Number)
}

// OriginOf reads the start of an entry.
func OriginOf(entry []byte) (Origin, error) {
	d := store.NewDecoder(entry)
	return decodeOrigin(&d)
}

func decodeOrigin(d *store.Decoder) (Origin, error) {
	o := Origin{d.Uint(), d.Uint(), d.Uint(), d.Uint()}
	return o, d.Err()
}

// replica is what a shard keeps only in a cluster.
type replica struct {
	seq     uint64            // of its last [Fact]
	origins map[uint64]Origin // by slot, the last batch applied
	seen    [Count]uint64     // by shard, the last of its outbox that came here
	outbox  deque.Deque[Posted]
	posted  uint64        // the number of the last of those
	claims  map[string]ID // by client id

	shedding *leftovers // nil unless it is being emptied
}

func newReplica() replica { return replica{origins: map[uint64]Origin{}, claims: map[string]ID{}} }

// NewReplicated is [New] for a node of a cluster. announce is told, by the applying
// goroutine, of each change to what every node must know.
func NewReplicated(mem *store.Memory, disk *store.Disk, announce func(shard int, f *Fact)) *State {
	s := New(mem, disk)
	s.announce = announce
	return s
}

// replicated reports whether a cluster's rules apply. They do not to the batches of a
// single broker, which a node replays before [State.Enlist].
func (s *State) replicated() bool { return s.announce != nil && s.batch == 0 }

// ApplyEntry is [State.Apply] for an entry of one shard's log, made in the given
// term. It returns the last batch that the shard has applied from the entry's node.
func (s *State) ApplyEntry(shard int, term uint64, entry []byte, end store.Position) (Origin, error) {
	d := store.NewDecoder(entry)
	o, err := decodeOrigin(&d)
	if err != nil {
		return o, err
	}
	sh := &s.shards[shard]
	last := sh.origins[o.Slot]
	if o.Epoch > last.Epoch {
		last = Origin{Slot: o.Slot, Epoch: o.Epoch}
	}
	if o.Epoch < last.Epoch || o.Number <= last.Number || o.Number > last.Number+1 && guard.Contiguous.On() {
		return last, nil
	}
	sh.origins[o.Slot] = o
	s.begin(shard, term, end-store.Position(len(entry)))
	s.entry.version = o.Version
	for d.More() {
		s.applier.applyRecord(&d, end)
	}
	if s.entry.fenced {
		o = Origin{Slot: o.Slot, Epoch: o.Epoch + 1}
		sh.origins[o.Slot] = o
	}
	return o, s.outcome(&d, AllLanes)
}

// LastFrom returns the last batch that a shard has applied from a member. It is for
// the applying goroutine.
func (s *State) LastFrom(shard int, slot uint64) Origin { return s.shards[shard].origins[slot] }

func (s *State) begin(shard int, term uint64, start store.Position) {
	s.entry = entry{shard: shard, term: term, start: start}
	s.shards[shard].changed.replica = true
	s.markReleases(shard)
}

// entry describes what is being applied.
type entry struct {
	shard   int
	term    uint64
	version uint64         // of the cluster, or the format of a single broker's batch
	start   store.Position // in the log
	muted   bool           // it is part of an image, and so no news to anyone
	fenced  bool           // it has failed a [Holds]

	downtime Downtime // of the cluster, as its last such record had it
}

func (s *State) applyReplicated(kind uint64, d *store.Decoder) {
	sh := &s.shards[s.entry.shard]
	switch kind {
	case typeOwned:
		enterIf(d.Uint() == s.entry.term || !guard.Fence.On(), d)
	case typeOnce:
		r := decodeOnce(d)
		enterIf(r.IsNew(&sh.seen), d)
	case typePost:
		s.post(Posted{Publisher: ID(d.Uint()), Will: d.Bool(), Msg: decodeMessage(d)})
	case typeForwarded:
		s.forwarded(Forwarded{d.Uint()})
	case typeArrived:
		s.arrived(Arrived{First: d.Uint(), Last: d.Uint()})
	case typeClaim:
		s.claim(Claim{d.Text(), ID(d.Uint())})
	case typeUnclaim:
		s.unclaim(Unclaim{ClientID: d.Text(), Holder: ID(d.Uint()), withdrawWill: d.Bool()})
	case typeWithdraw:
		s.withdraw(Withdraw{ClientID: d.Text(), Holder: ID(d.Uint()), At: clock.Time(d.Uint())})
	case typeHolds:
		s.checkHolder(d)
	case typeUnseat:
		if seat := sh.clients[d.Text()]; seat != nil {
			s.end(seat.id)
		}
	default:
		d.Fail()
	}
}

// enterIf goes on into the records that another wraps, or else past them.
func enterIf(enter bool, d *store.Decoder) {
	if enter {
		d.Count()
	} else {
		d.Bytes()
	}
}

// Serve says whether this node serves a shard's sessions. That changes nothing
// that is replicated, only which bodies are worth keeping in memory.
func (s *State) Serve(shard int, serve bool) { s.shards[shard].standby.Store(!serve) }

// appendReplica encodes all but the claims:
//
//	| seq | n | (slot, epoch, number) … | seen × 16 | posted | n | posted … |
func (r *replica) appendReplica(dst []byte) []byte {
	dst = store.AppendUint(dst, r.seq, uint64(len(r.origins)))
	for _, slot := range slices.Sorted(maps.Keys(r.origins)) {
		dst = store.AppendUint(dst, slot, r.origins[slot].Epoch, r.origins[slot].Number)
	}
	dst = store.AppendUint(store.AppendUint(dst, r.seen[:]...), r.posted, uint64(r.outbox.Len()))
	for i := range r.outbox.Len() {
		dst = r.outbox.At(i).append(dst, r.posted-uint64(r.outbox.Len()-1-i))
	}
	return dst
}

func (sh *shard) loadReplica(d *store.Decoder) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.seq = d.Uint()
	for range d.Count() {
		o := Origin{Slot: d.Uint(), Epoch: d.Uint(), Number: d.Uint()}
		sh.origins[o.Slot] = o
	}
	for i := range sh.seen {
		sh.seen[i] = d.Uint()
	}
	sh.posted = d.Uint()
	for n := d.Count(); n > 0 && d.Err() == nil; n-- {
		sh.outbox.PushBack(decodePosted(d, sh.posted-uint64(n)+1))
	}
}

// ErrReplicated is the error for what a node of a cluster has stored, when it is
// read as a single broker's.
var ErrReplicated = errors.New("it belongs to a node of a cluster, and holds only that node's share; start it with its cluster settings, or if it is damaged: " + NodeRemedy)

// NodeRemedy is what to do about a node's damaged directory.
const NodeRemedy = "if other nodes have its shards, empty it and let them refill it; if none has, restore a backup"

// The first byte of a batch, and the key of a checkpoint, that only a node of a
// cluster writes.
const (
	ReplicatedBatch = 0x80
	ReplicatedKey   = 'N'
)
