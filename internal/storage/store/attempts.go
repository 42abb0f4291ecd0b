package store

import "github.com/holdfast-mqtt/holdfast/internal/base/clock"

// Attempts is what has been tried with an [Entry]. It is immutable, and entries that
// have fared alike share one.
type Attempts struct {
	// Tries counts the times that it was sent and not accepted. Failures counts those,
	// since it was last a dead letter, on which its consumer went away without a word.
	Tries, Failures uint32

	// Offered, unless zero, is the reason of the dead letters for which it is being tried.
	Offered byte

	// These are set while it is a dead letter.
	SetAside clock.Time
	Detail   string
}

// Tried returns the entry's attempts, which are zero if it has none.
func (e *Entry) Tried() Attempts {
	if e.Attempts == nil {
		return Attempts{}
	}
	return *e.Attempts
}

// The flags that share a number with an entry's QoS and retain flag.
const (
	flagAttempts     = 1 << 3 // they follow
	flagSameAttempts = 1 << 4 // they are those of the entry before
	flagAdopted      = 1 << 5
)

// AppendTerms encodes what an entry has apart from its body:
//
//	terms    = | flags + QoS<<1 + retain | subscription identifiers | attempts, if flagged |
//	attempts = | tries | failures | offered | set aside | detail |
func (e *Entry) AppendTerms(dst []byte) []byte { return e.appendTerms(dst, nil) }

func (e *Entry) appendTerms(dst []byte, before *Attempts) []byte {
	flags, a := PackQoS(e.QoS, e.Retain), e.Attempts
	if e.Adopted() {
		flags |= flagAdopted
	}
	switch {
	case a == nil:
		return AppendBytes(AppendUint(dst, flags), e.SubIDs)
	case before != nil && *a == *before:
		return AppendBytes(AppendUint(dst, flags|flagSameAttempts), e.SubIDs)
	}
	dst = AppendBytes(AppendUint(dst, flags|flagAttempts), e.SubIDs)
	dst = AppendUint(dst, uint64(a.Tries), uint64(a.Failures), uint64(a.Offered), uint64(a.SetAside))
	return AppendBytes(dst, a.Detail)
}

// DecodeTerms reads what AppendTerms wrote. It keeps of the entry what is the same.
func (e *Entry) DecodeTerms(d *Decoder) {
	flags := d.Uint()
	e.QoS, e.Retain = d.UnpackQoS(flags &^ (flagAttempts | flagSameAttempts | flagAdopted))
	e.SetAdopted(flags&flagAdopted != 0)
	if ids := d.Bytes(); string(ids) != string(e.SubIDs) {
		e.SubIDs = append([]byte(nil), ids...)
	}
	switch {
	case flags&flagAttempts != 0:
		e.Attempts = &Attempts{
			Tries:    uint32(d.Uint()),
			Failures: uint32(d.Uint()),
			Offered:  byte(d.Uint()),
			SetAside: clock.Time(d.Uint()),
			Detail:   d.Text(),
		}
	case flags&flagSameAttempts == 0:
		e.Attempts = nil
	}
}
