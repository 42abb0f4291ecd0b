package layout

import (
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Append encodes the state, in the fields of package store.
//
//	state     = | cluster | n | ancestor … | version | replica count | persistent | last epoch |
//	            | revision | generation | n | member … | placement |
//	member    = | slot | name | address | id | settings | epoch | nonce | joins | desired | absent |
//	            | stop ticket |
//	settings  = | zone | version | replica count |
//	placement = | (n | slot …) × 16 |
func (s *State) Append(dst []byte) []byte {
	dst = store.AppendUint(dst, s.Cluster, uint64(len(s.Ancestors)))
	dst = store.AppendUint(dst, s.Ancestors...)
	dst = store.AppendUint(dst, s.Version, uint64(s.ReplicaCount), store.Bit(s.Persistent))
	dst = store.AppendUint(dst, s.LastEpoch, s.Revision, s.Generation, uint64(len(s.Members)))
	for m := range s.All {
		dst = appendMember(dst, m)
	}
	return appendPlacement(dst, &s.Placement)
}

// Decode reads a state, and fails d if no cluster could have it.
func Decode(d *store.Decoder) State {
	s := State{Cluster: d.Uint()}
	for range d.Count() {
		s.Ancestors = append(s.Ancestors, d.Uint())
	}
	s.Version = d.Uint()
	s.ReplicaCount = int(d.Uint())
	s.Persistent = d.Bool()
	s.LastEpoch = d.Uint()
	s.Revision = d.Uint()
	s.Generation = d.Uint()
	for range decodeBelow(d, config.MaxNodes+1) {
		s.Members = append(s.Members, decodeMember(d))
	}
	s.Placement = decodePlacement(d)
	if d.Err() != nil || !s.possible() {
		d.Fail()
		return State{}
	}
	return s
}

func appendMember(dst []byte, m *Member) []byte {
	dst = store.AppendUint(dst, uint64(m.Slot))
	dst = store.AppendBytes(dst, m.Name)
	dst = store.AppendBytes(dst, m.Address)
	dst = store.AppendUint(dst, m.ID)
	dst = appendSettings(dst, m.Settings)
	return store.AppendUint(dst, m.Epoch, m.Nonce, m.Joins, uint64(m.Desired), store.Bit(m.Absent), m.StopTicket)
}

func decodeMember(d *store.Decoder) Member {
	return Member{
		Slot:       decodeSlot(d),
		Name:       d.Text(),
		Address:    d.Text(),
		ID:         d.Uint(),
		Settings:   decodeSettings(d),
		Epoch:      d.Uint(),
		Nonce:      d.Uint(),
		Joins:      d.Uint(),
		Desired:    decodeDesired(d),
		Absent:     d.Bool(),
		StopTicket: d.Uint(),
	}
}

func appendSettings(dst []byte, s Settings) []byte {
	return store.AppendUint(store.AppendBytes(dst, s.Zone), s.Version, uint64(s.ReplicaCount))
}

func decodeSettings(d *store.Decoder) Settings {
	s := Settings{Zone: d.Text(), Version: d.Uint(), ReplicaCount: int(d.Uint())}
	if !s.Valid() {
		d.Fail()
	}
	return s
}

func appendPlacement(dst []byte, p *Placement) []byte {
	for _, slots := range p {
		dst = store.AppendUint(dst, uint64(len(slots)))
		for _, slot := range slots {
			dst = store.AppendUint(dst, uint64(slot))
		}
	}
	return dst
}

func decodePlacement(d *store.Decoder) (p Placement) {
	for i := range p {
		for range d.Count() {
			p[i] = append(p[i], decodeSlot(d))
		}
	}
	return p
}

func decodeSlot(d *store.Decoder) int { return int(decodeBelow(d, config.MaxNodes)) }

func decodeDesired(d *store.Decoder) Desired { return Desired(decodeBelow(d, uint64(Leaving)+1)) }

func decodeBelow(d *store.Decoder, limit uint64) uint64 {
	n := d.Uint()
	if n >= limit {
		d.Fail()
		return 0
	}
	return n
}
