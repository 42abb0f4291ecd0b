package layout

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The records of the control group. Each says what its proposer saw, and changes nothing if
// that is no longer so. Package control has the type 64, for the time.
//
//	| recordJoin | id | joins | nonce | settings |
//	| recordExpel | id | epoch |
//	| recordTicket | id | epoch | wants one |
//	| recordAbsent | id | joins |
//	| recordReplace | id | new id | address |
//	| recordAssign | id | generation | desired |
//	| recordDismiss | id | generation |
//	| recordAdmit | id | generation | name | address | settings |
//	| recordPlace | 0 | generation | placement |
const (
	recordJoin = iota + 1
	recordExpel
	recordTicket
	recordAbsent
	recordReplace
	recordAssign
	recordDismiss
	recordAdmit
	recordPlace
)

// JoinRecord gives a member a new epoch, for the process with a nonce.
func JoinRecord(m *Member, nonce uint64, s Settings) []byte {
	return appendSettings(store.AppendUint(nil, recordJoin, m.ID, m.Joins, nonce), s)
}

// ExpelRecord ends a member's epoch.
func ExpelRecord(m *Member) []byte { return store.AppendUint(nil, recordExpel, m.ID, m.Epoch) }

// TicketRecord gives a member a stop ticket, or takes that back.
func TicketRecord(m *Member, wants bool) []byte {
	return store.AppendUint(nil, recordTicket, m.ID, m.Epoch, store.Bit(wants))
}

// AbsentRecord has a member's replicas rebuilt elsewhere.
func AbsentRecord(m *Member) []byte { return store.AppendUint(nil, recordAbsent, m.ID, m.Joins) }

// ReplaceRecord gives a member's place to the node with a Raft id and an address.
func ReplaceRecord(m *Member, id uint64, address string) []byte {
	return store.AppendBytes(store.AppendUint(nil, recordReplace, m.ID, id), address)
}

// AssignRecord gives a member a desired state.
func (s *State) AssignRecord(m *Member, desired Desired) []byte {
	return store.AppendUint(nil, recordAssign, m.ID, s.Generation, uint64(desired))
}

// DismissRecord removes a member.
func (s *State) DismissRecord(m *Member) []byte {
	return store.AppendUint(nil, recordDismiss, m.ID, s.Generation)
}

// AdmitRecord adds a member with the id, the name, the address and the settings of m.
func (s *State) AdmitRecord(m Member) []byte {
	record := store.AppendUint(nil, recordAdmit, m.ID, s.Generation)
	record = store.AppendBytes(record, m.Name)
	record = store.AppendBytes(record, m.Address)
	return appendSettings(record, m.Settings)
}

// PlaceRecord says where the shards belong.
func (s *State) PlaceRecord(p *Placement) []byte {
	return appendPlacement(store.AppendUint(nil, recordPlace, 0, s.Generation), p)
}

// Apply changes nothing if it fails.
func (s *State) Apply(record []byte) error {
	d := store.NewDecoder(record)
	kind, id := d.Uint(), d.Uint()
	next := s.Clone()
	next.Revision++
	switch {
	case kind == 0 || kind > recordPlace:
		return fmt.Errorf("a control record is of type %d, which this build does not know; upgrade it", kind)
	case kind < recordAssign:
		next.changeMember(kind, id, &d)
	default:
		next.changeGeneration(kind, id, &d)
	}
	if d.Err() != nil || !next.possible() || next.Cluster == 0 {
		return store.ErrMalformed
	}
	next.agree()
	*s = next
	return nil
}

func (s *State) changeMember(kind, id uint64, d *store.Decoder) {
	m := s.WithID(id)
	if m == nil {
		return
	}
	switch kind {
	case recordJoin:
		joins, nonce, settings := d.Uint(), d.Uint(), decodeSettings(d)
		if joins == m.Joins && settings.Version >= s.Version {
			s.join(m, nonce, settings)
		}
	case recordExpel:
		epoch := d.Uint()
		if epoch == m.Epoch {
			m.endEpoch()
		}
	case recordTicket:
		epoch, wants := d.Uint(), d.Bool()
		if epoch == m.Epoch {
			s.setTicket(m, wants || m.Desired != Active)
		}
	case recordAbsent:
		joins := d.Uint()
		if joins == m.Joins && m.Epoch == 0 {
			m.Absent = true
		}
	case recordReplace:
		newID, address := d.Uint(), d.Text()
		if m.Epoch == 0 && (newID == m.ID || !s.IsMember(newID)) {
			m.ID = newID
			m.Address = address
			s.Generation = s.Revision
		}
	}
}

func (s *State) join(m *Member, nonce uint64, settings Settings) {
	m.endEpoch()
	s.LastEpoch++
	m.Epoch = s.LastEpoch
	m.Joins++
	m.Nonce = nonce
	m.Settings = settings
	m.Absent = false
}

func (m *Member) endEpoch() {
	m.Epoch = 0
	if m.Desired == Active {
		m.StopTicket = 0
	}
}

func (s *State) setTicket(m *Member, wants bool) {
	if !wants {
		m.StopTicket = 0
	} else if m.StopTicket == 0 {
		m.StopTicket = s.Revision
	}
}

func (s *State) changeGeneration(kind, id uint64, d *store.Decoder) {
	if generation := d.Uint(); generation != s.Generation {
		return
	}
	m := s.WithID(id)
	switch {
	case kind == recordPlace:
		s.Placement = decodePlacement(d)
	case kind == recordAdmit && m == nil && len(s.Members) < config.MaxNodes:
		admitted := Member{ID: id, Name: d.Text(), Address: d.Text(), Settings: decodeSettings(d)}
		for s.InSlot(admitted.Slot) != nil {
			admitted.Slot++
		}
		if admitted.Version < s.Version {
			return
		}
		s.Members = append(s.Members, admitted)
	case kind == recordAssign && m != nil:
		m.Desired = decodeDesired(d)
		s.setTicket(m, m.Desired != Active)
	case kind == recordDismiss && m != nil && m.Epoch == 0:
		s.Members = slices.DeleteFunc(s.Members, func(other Member) bool { return other.ID == id })
	default:
		return
	}
	s.Generation = s.Revision
}
