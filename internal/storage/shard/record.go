package shard

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// A batch is applied whole or not at all. Batches are numbered in sequence, so
// one that is committed twice is applied once.
//
//	batch  = | format:1 | number:8, little-endian | record … |
//	record = | type | the fields of its struct, in order |
//
// Fields are numbers and byte strings, as package store writes them. A list
// starts with its length, and a QoS shares a number with its retain flag.
const (
	// format versions batches, checkpoints and images alike. Each has all that the one
	// before had: 2 adds dead letters, the count of tries and early deliveries.
	format = 2

	// BatchHeaderLen is the room that a batch needs before its first record.
	BatchHeaderLen = 9
)

// SetBatchHeader fills in the start of a batch.
func SetBatchHeader(batch []byte, number uint64) {
	batch[0] = format
	binary.LittleEndian.PutUint64(batch[1:], number)
}

// The record types. Their values are stored.
const (
	typeOpen = iota + 1
	typeDetach
	typeEnd
	typeSubscribe
	typeUnsubscribe
	typeReplayed
	typePublish
	typeRelease
	typeComplete
	typeInbound
	typeTake
	typeRetain
	typeSetWill
	typeScheduleWill
	typeClearWill
	typeClock
	typeEvict
	typeExpire
	typePurge
	typeUnretain
	typeSkip
	typeOwned
	typeOnce
	typePost
	typeForwarded
	typeClaim
	typeUnclaim
	typeUnseat
	typeOwn
	typeNote
	typePass

	// Format 2.
	typeUnanswered
	typeBypass
	typeSetAside
	typeSetAsideAt
	typeRetry
	typeRetryAt
	typePurgeDead
	typeLimit
	typeBar
	typeDowntime
	typeArrived
	typeHolds
	typeWithdraw
	typePassOffline

	typeEndOfTypes
)

// Open attaches a connection to a session. If the session is new, it replaces
// any other of the client's.
type Open struct {
	Session ID
	// Durable is false for a session that ends with its connection, and is stored
	// only because it belongs to a group.
	Durable  bool
	Expiry   uint32 // seconds
	Window   int    // deliveries that may be unacknowledged
	ClientID string
}

// Append encodes the record.
func (r Open) Append(dst []byte) []byte {
	dst = store.AppendUint(dst, typeOpen, uint64(r.Session), store.Bit(r.Durable), uint64(r.Expiry), uint64(r.Window))
	return store.AppendBytes(dst, r.ClientID)
}

func decodeOpen(d *store.Decoder) Open {
	r := Open{ID(d.Uint()), d.Bool(), uint32(d.Uint()), int(min(d.Uint(), MaxWindow)), d.Text()}
	if !r.Session.suits(r.ClientID) {
		d.Fail()
	}
	return r
}

// Detach notes that a session's connection has ended.
type Detach struct {
	Session ID
	At      clock.Time
	Expiry  uint32
	Unsent  Serial // deliveries from this one on never left the broker
}

// Append encodes the record.
func (r Detach) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeDetach, uint64(r.Session), uint64(r.At), uint64(r.Expiry), uint64(r.Unsent))
}

func decodeDetach(d *store.Decoder) Detach {
	return Detach{ID(d.Uint()), clock.Time(d.Uint()), uint32(d.Uint()), Serial(d.Uint())}
}

// End deletes a session.
type End struct {
	Session ID
}

// Append encodes the record.
func (r End) Append(dst []byte) []byte { return store.AppendUint(dst, typeEnd, uint64(r.Session)) }

// Subscribe adds or replaces a subscription.
type Subscribe struct {
	Session ID
	Options packet.Options
	// Group is zero unless the filter is shared. It numbers the group if this
	// subscription founds it, or is [Seated].
	Group  ID
	Replay bool // the retained messages are owed
	SubIDs packet.Props
	Filter string
}

// Append encodes the record.
func (r Subscribe) Append(dst []byte) []byte {
	dst = store.AppendUint(dst, typeSubscribe, uint64(r.Session), uint64(r.Options), uint64(r.Group), store.Bit(r.Replay))
	return store.AppendBytes(store.AppendBytes(dst, r.SubIDs), r.Filter)
}

func decodeSubscribe(d *store.Decoder) Subscribe {
	r := Subscribe{ID(d.Uint()), packet.Options(d.Uint()), ID(d.Uint()), d.Bool(), packet.Props(d.Text()), d.Text()}
	if _, _, shared := topic.SplitShared(r.Filter); shared != (r.Group != 0) || shared && r.Group != Seated && !r.Group.suits(r.Filter) {
		d.Fail()
	}
	return r
}

// Unsubscribe removes a subscription.
type Unsubscribe struct {
	Session ID
	Filter  string
}

// Append encodes the record.
func (r Unsubscribe) Append(dst []byte) []byte {
	return store.AppendBytes(store.AppendUint(dst, typeUnsubscribe, uint64(r.Session)), r.Filter)
}

// Replayed notes how far a subscription's retained messages have been queued.
type Replayed struct {
	Session ID
	Done    bool
	Filter  string
	Next    string // the topic to go on from
}

// Append encodes the record.
func (r Replayed) Append(dst []byte) []byte {
	dst = store.AppendUint(dst, typeReplayed, uint64(r.Session), store.Bit(r.Done))
	return store.AppendBytes(store.AppendBytes(dst, r.Filter), r.Next)
}

// Publish queues one message for each of its targets. Its body is a blob, which
// the message store goes on reading from where this record put it.
type Publish struct {
	Body    store.Body
	Targets []Target
}

// Target is a session or group, and how a message is to reach it.
type Target struct {
	Queue  ID
	QoS    byte
	Retain bool
	// Sent says that the session's connection has sent it already, as Serial. It then goes
	// straight into the window; with no Serial, as the next to be sent.
	Sent   bool
	Serial Serial
	SubIDs packet.Props
	// Limit, unless zero, keeps the message out of a queue that is at it. It does not go with Sent.
	Limit store.Depth
	// Adopted says that the session takes the message over from its seat in a group.
	Adopted bool
}

// These are added to a target's QoS and retain flag.
const (
	flagSent    = 1 << 3 // a serial follows
	flagLimit   = 1 << 4 // a limit follows
	flagAdopted = 1 << 5
)

// Append encodes the record.
func (r *Publish) Append(dst []byte) []byte {
	return r.appendTargets(r.Body.AppendBlob(append(dst, typePublish)))
}

// AppendAround is Append for a caller that has the body as a blob of some length, and returns
// what goes before and after that. Unless once is nil, the record is within it.
func (r *Publish) AppendAround(dst []byte, blobLen int, once *Once) (head, tail []byte) {
	tail = r.appendTargets(nil)
	if once != nil {
		dst = store.AppendUint(dst, typeOnce, uint64(once.Source), once.Number, uint64(1+blobLen+len(tail)))
	}
	return append(dst, typePublish), tail
}

func (r *Publish) appendTargets(dst []byte) []byte {
	dst = store.AppendUint(dst, uint64(len(r.Targets)))
	for i := range r.Targets {
		t := &r.Targets[i]
		flags := store.PackQoS(t.QoS, t.Retain)
		if t.Adopted {
			flags |= flagAdopted
		}
		switch {
		case t.Sent:
			dst = store.AppendUint(dst, uint64(t.Queue), flags|flagSent, uint64(t.Serial))
		case t.Limit.Messages > 0:
			dst = store.AppendUint(dst, uint64(t.Queue), flags|flagLimit, uint64(t.Limit.Messages), uint64(t.Limit.Bytes))
		default:
			dst = store.AppendUint(dst, uint64(t.Queue), flags)
		}
		dst = store.AppendBytes(dst, t.SubIDs)
	}
	return dst
}

func (r *Publish) decode(d *store.Decoder) (blobLen int) {
	blobLen = d.Len()
	r.Body.DecodeBlob(d)
	if blobLen -= d.Len(); blobLen > r.Body.Len()+0xFF {
		d.Fail()
	}
	r.Targets = r.Targets[:0]
	for range d.Count() {
		r.Targets = append(r.Targets, Target{})
		r.Targets[len(r.Targets)-1].decode(d)
	}
	return blobLen
}

// decode fills a target that is zero.
func (t *Target) decode(d *store.Decoder) {
	t.Queue = ID(d.Uint())
	flags := d.Uint()
	t.QoS, t.Retain = d.UnpackQoS(flags &^ (flagSent | flagLimit | flagAdopted))
	t.Adopted = flags&flagAdopted != 0
	if flags&flagSent != 0 {
		t.Sent, t.Serial = true, Serial(d.Uint())
	}
	if flags&flagLimit != 0 {
		t.Limit = store.Depth{Messages: int64(d.Uint()), Bytes: int64(d.Uint())}
	}
	t.SubIDs = d.Bytes()
}

// skipTarget passes one, and returns its queue.
func skipTarget(d *store.Decoder) ID {
	queue, flags := ID(d.Uint()), d.Uint()
	if flags&flagSent != 0 {
		d.SkipUints(1)
	}
	if flags&flagLimit != 0 {
		d.SkipUints(2)
	}
	d.SkipBytes(1)
	return queue
}

// Skip says that a session's connection has used the serials before Next, for
// messages that needed no record. Only a log of format 1 has any.
type Skip struct {
	Session ID
	Next    Serial
}

// Append encodes the record.
func (r Skip) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeSkip, uint64(r.Session), uint64(r.Next))
}

// Release notes a PUBREC: from now on the delivery is resent as PUBREL.
type Release struct {
	Session ID
	Serial  Serial
}

// Append encodes the record.
func (r Release) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeRelease, uint64(r.Session), uint64(r.Serial))
}

// Complete ends a run of consecutive deliveries.
type Complete struct {
	Session ID
	First   Serial
	Count   uint16
}

// Append encodes the record.
func (r Complete) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeComplete, uint64(r.Session), uint64(r.First), uint64(r.Count))
}

// Inbound notes that a QoS 2 message from the client has been taken and awaits
// its PUBREL, or no longer does.
type Inbound struct {
	Session  ID
	PacketID uint16
	Awaiting bool
	// Seat is zero, unless the message is from a group: see [SeatTag].
	Seat uint64
}

// SeatTag tells the packet ids of a session's seat in one group from all others.
func SeatTag(filter string) uint64 {
	sum := sha256.Sum256([]byte(filter))
	return binary.BigEndian.Uint64(sum[:])>>17 + 1
}

func (r Inbound) key() uint64 { return r.Seat<<16 | uint64(r.PacketID) }

func inboundOf(session ID, key uint64, awaiting bool) Inbound {
	return Inbound{session, uint16(key), awaiting, key >> 16}
}

// Append encodes the record.
func (r Inbound) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeInbound, uint64(r.Session), r.key(), store.Bit(r.Awaiting))
}

// Take lends the first messages of a group to one of its members.
type Take struct {
	Group   ID
	Session ID
	Count   int
}

// Append encodes the record.
func (r Take) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeTake, uint64(r.Group), uint64(r.Session), uint64(r.Count))
}

// Pass moves a message that a session has borrowed, and not sent, to another member of
// its group. If that one cannot take it, it goes back to the group.
type Pass struct {
	From   ID
	Serial Serial
	To     ID
	// Offline lets it join the queue of a member that is not connected.
	Offline bool
}

// Append encodes the record.
func (r Pass) Append(dst []byte) []byte {
	kind := uint64(typePass)
	if r.Offline {
		kind = typePassOffline
	}
	return store.AppendUint(dst, kind, uint64(r.From), uint64(r.Serial), uint64(r.To))
}

// Evict drops dead letters, and then the oldest messages that wait, up to 4,096, until the
// queue is no deeper than Keep or only the newest waits.
type Evict struct {
	Queue ID
	Keep  store.Depth
}

// Append encodes the record.
func (r Evict) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeEvict, uint64(r.Queue), uint64(r.Keep.Messages), uint64(r.Keep.Bytes))
}

// Expire drops the oldest messages that wait, up to 4,096, until it meets one that
// has not expired by Now and was not published before Before. A message is older
// by the [Downtime] since it was published. It does the same with the
// dead letters of each reason.
type Expire struct {
	Queue       ID
	Now, Before clock.Time
}

// Append encodes the record.
func (r Expire) Append(dst []byte) []byte {
	return store.AppendUint(dst, typeExpire, uint64(r.Queue), uint64(r.Now), uint64(r.Before))
}

// Purge drops all the messages that wait.
type Purge struct {
	Queue ID
}

// Append encodes the record.
func (r Purge) Append(dst []byte) []byte { return store.AppendUint(dst, typePurge, uint64(r.Queue)) }

// Unretain clears a topic's retained message, unless another has replaced it.
type Unretain struct {
	Topic   string
	Version uint64
}

// Append encodes the record.
func (r Unretain) Append(dst []byte) []byte {
	return store.AppendUint(store.AppendBytes(append(dst, typeUnretain), r.Topic), r.Version)
}

// Retain sets a topic's retained message, or clears it if the payload is empty.
type Retain struct {
	Origin string // the publisher's client id
	Body   store.Body
}

// Append encodes the record.
func (r *Retain) Append(dst []byte) []byte {
	return r.Body.Append(store.AppendBytes(append(dst, typeRetain), r.Origin))
}

// SetWill stores the will of a client that is connected.
type SetWill struct {
	ClientID string
	Delay    uint32 // seconds after the connection ends, unless a ScheduleWill says
	Body     store.Body
}

// Append encodes the record.
func (r *SetWill) Append(dst []byte) []byte {
	return r.Body.Append(store.AppendUint(store.AppendBytes(append(dst, typeSetWill), r.ClientID), uint64(r.Delay)))
}

// ScheduleWill says when a client's will is to be published.
type ScheduleWill struct {
	ClientID string
	Due      clock.Time
}

// Append encodes the record.
func (r ScheduleWill) Append(dst []byte) []byte {
	return store.AppendUint(store.AppendBytes(append(dst, typeScheduleWill), r.ClientID), uint64(r.Due))
}

// ClearWill deletes a will that was published or withdrawn.
type ClearWill struct {
	ClientID string
}

// Append encodes the record.
func (r ClearWill) Append(dst []byte) []byte {
	return store.AppendBytes(append(dst, typeClearWill), r.ClientID)
}
