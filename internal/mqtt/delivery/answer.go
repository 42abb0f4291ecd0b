package delivery

import (
	"cmp"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/writer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// These make the records of a connection, from what its client does with stored deliveries.

// reasonProperty is the user property in which a resident names a [shard.Reason].
const reasonProperty = "dead-letter-reason"

// Refusal returns the answer with which a resident has a message set aside. Its detail is
// shown to the operator.
func Refusal(qos byte, id uint16, reason shard.Reason, detail string) *packet.Ack {
	props := packet.Props(nil).AddString(packet.ReasonString, detail).AddUser(reasonProperty, reason.String())
	return &packet.Ack{Type: writer.Receipt(qos), ID: id, Code: packet.ImplementationSpecificError, Props: props}
}

// Answer is a client's reply to a stored delivery.
type Answer struct {
	To writer.Flight
	// Refusal is nil unless a PUBACK or PUBREC has an error for a reason.
	Refusal *Refused
}

// Refused is why a client would not have a message.
type Refused struct {
	Reason shard.Reason
	Detail string
}

// RefusalIn reads the reason in a PUBACK or PUBREC that has an error.
func RefusalIn(ack *packet.Ack, clientID string) *Refused {
	detail := ReasonString(ack.Props)
	for p := range ack.Props.All() {
		for reason := range shard.Reasons {
			if IsResident(clientID) && p.ID == packet.UserProperty && string(p.Key) == reasonProperty && string(p.Bytes) == reason.String() {
				return &Refused{Reason: reason, Detail: detail}
			}
		}
	}
	if detail != "" {
		detail = ": " + detail
	}
	return &Refused{Reason: shard.Refused, Detail: ack.Code.String() + detail}
}

// ReasonString returns that property, or "".
func ReasonString(props packet.Props) string {
	reason, _ := props.Find(packet.ReasonString)
	return string(reason.Bytes)
}

// IsFirst reports whether the answer is a PUBACK or a PUBREC.
func (a Answer) IsFirst() bool { return a.To.Expects != packet.PUBCOMP }

// Record adds what follows from the answer. A message that is refused goes to no other member
// of its group [MQTT-4.8.2-6].
func (a Answer) Record(records *shard.Records, session shard.ID, now clock.Time) {
	switch {
	case a.Refusal != nil:
		shard.Add(records, shard.SetAside{Session: session, Serial: a.To.Serial, Answered: true, At: now, Reason: a.Refusal.Reason, Detail: a.Refusal.Detail})
	case a.To.Expects == packet.PUBREC:
		shard.Add(records, shard.Release{Session: session, Serial: a.To.Serial})
	default:
		records.Complete(session, a.To.Serial)
	}
}

// Departure is how a connection ended.
type Departure struct {
	At     clock.Time
	Expiry uint32 // of the session
	// Failed says that the end is held against what is in flight, and Detail, unless empty, why.
	Failed bool
	Detail string
}

// Record adds the end of a connection to a session, whose deliveries from unsent on never left
// the broker. It counts a try against each that the writer has had no answer to.
func (d Departure) Record(records *shard.Records, session shard.ID, unsent shard.Serial, w *writer.Writer, from writer.Source) {
	records.End()
	run := shard.Unanswered{Session: session, Failed: d.Failed}
	endRun := func() {
		if run.First < run.End {
			shard.Add(records, run)
		}
	}
	var poison []shard.Serial
	out := w.Lock()
	for f := range out.Flights(from) {
		if f.Serial != run.End {
			endRun()
			run.First, run.End = f.Serial, f.Serial
		}
		run.End++
		if d.Failed && f.Marks&writer.LastTry != 0 && f.Expects != packet.PUBCOMP {
			poison = append(poison, f.Serial)
		}
	}
	out.Unlock()
	endRun()
	for _, serial := range poison {
		detail := cmp.Or(d.Detail, "its consumer went away on each try")
		shard.Add(records, shard.SetAside{Session: session, Serial: serial, Reason: shard.Poison, Begun: true, At: d.At, Detail: detail})
	}
	shard.Add(records, shard.Detach{Session: session, At: d.At, Expiry: d.Expiry, Unsent: unsent})
}
