package shard

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Version is the cluster version that this build needs to use all its records.
const Version = 2

// AppendOwned wraps the records of a shard's server. They are applied only if they
// enter the log in the term that it serves, and so never behind its successor's.
func AppendOwned(dst []byte, term uint64, records []byte) []byte {
	return store.AppendBytes(store.AppendUint(dst, typeOwned, term), records)
}

// Once wraps the records that come of one item of a shard's outbox. That shard's
// next server may send them again, and they are applied only the first time.
type Once struct {
	Source int
	Number uint64
}

// Append encodes the record.
func (r Once) Append(dst, records []byte) []byte {
	return store.AppendBytes(store.AppendUint(dst, typeOnce, uint64(r.Source), r.Number), records)
}

func decodeOnce(d *store.Decoder) Once {
	source := d.Uint()
	if source >= Count {
		d.Fail()
		return Once{}
	}
	return Once{int(source), d.Uint()}
}

// IsNew notes the item among those seen, and reports whether it is the first time.
// A mark for each source is enough, as every server sends in order and without gaps.
func (r Once) IsNew(seen *[Count]uint64) bool {
	isNew := r.Number > seen[r.Source]
	seen[r.Source] = max(seen[r.Source], r.Number)
	return isNew
}

// Post puts a message in the shard's outbox, to be matched and sent on.
type Post struct {
	Publisher ID
	Will      bool
	Body      store.Body
}

// Append encodes the record.
func (r *Post) Append(dst []byte) []byte {
	return r.Body.Append(store.AppendUint(dst, typePost, uint64(r.Publisher), store.Bit(r.Will)))
}

// Forwarded empties the outbox up to an item.
type Forwarded struct {
	Number uint64
}

// Append encodes the record.
func (r Forwarded) Append(dst []byte) []byte { return store.AppendUint(dst, typeForwarded, r.Number) }

// Arrived takes a run of items out of the outbox, while some before them still wait.
type Arrived struct {
	First, Last uint64
}

// Append encodes the record.
func (r Arrived) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeArrived, r.First, r.Last)
}

// Claim gives a client id, or the name of a seat, to a connection on any node.
type Claim struct {
	ClientID string
	Holder   ID
}

// Append encodes the record.
func (r Claim) Append(dst []byte) []byte {
	return store.AppendUint(store.AppendBytes(append(dst, typeClaim), r.ClientID), uint64(r.Holder))
}

// Unclaim takes a client id back, if the holder still has it.
type Unclaim struct {
	ClientID string
	Holder   ID
	// withdrawWill drops the client's will too. A [Withdraw] sets it, as do the logs of format 1.
	withdrawWill bool
}

// Append encodes the record.
func (r Unclaim) Append(dst []byte) []byte {
	return store.AppendUint(store.AppendBytes(append(dst, typeUnclaim), r.ClientID), uint64(r.Holder), store.Bit(r.withdrawWill))
}

// Holds comes before the records that a connection makes for its session. A claim is taken from
// a holder only once its node has been expelled. So if this one has lost it, the shard skips the
// rest of the batch, confirms none of it, and takes nothing more from that epoch.
type Holds struct {
	ClientID string
	Holder   ID
}

// Append encodes the record.
func (r Holds) Append(dst []byte) []byte {
	return store.AppendUint(store.AppendBytes(append(dst, typeHolds), r.ClientID), uint64(r.Holder))
}

// Withdraw takes a client id back from a holder that never heard that it had it, if it does.
// Its will is deleted, and its session is detached with nothing sent.
type Withdraw struct {
	ClientID string
	Holder   ID
	At       clock.Time
}

// Append encodes the record.
func (r Withdraw) Append(dst []byte) []byte {
	return store.AppendUint(store.AppendBytes(append(dst, typeWithdraw), r.ClientID), uint64(r.Holder), uint64(r.At))
}

// Unseat ends the seat of a session that has ended.
type Unseat struct {
	Seat string
}

// Append encodes the record.
func (r Unseat) Append(dst []byte) []byte { return store.AppendBytes(append(dst, typeUnseat), r.Seat) }

// ReadPublishes calls visit for each Publish of some records, which hold nothing
// else but for [Once]. It is for messages that go to a node, and are not stored.
func ReadPublishes(records []byte, seen *[Count]uint64, r *Publish, visit func()) error {
	d := store.NewDecoder(records)
	for d.More() {
		switch d.Uint() {
		case typeOnce:
			once := decodeOnce(&d)
			enterIf(once.IsNew(seen), &d)
		case typePublish:
			if r.decode(&d); d.Err() == nil {
				visit()
			}
		default:
			d.Fail()
		}
	}
	return d.Err()
}
