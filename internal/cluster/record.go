package cluster

import (
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/config"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

// The records of the control group. Each says what its proposer saw, and changes
// nothing if that is no longer so.
//
//	| recordJoin | id | joins | nonce | settings |
//	| recordExpel | id | incarnation |
//	| recordTurn | id | incarnation | wants one |
//	| recordAbsent | id | joins |
//	| recordReplace | id | new id | address |
//	| recordDuty | id | layout | duty |
//	| recordDismiss | id | layout |
//	| recordAdmit | id | layout | name | address | settings |
//	| recordPlace | 0 | layout | placement |
const (
	recordJoin = iota + 1
	recordExpel
	recordTurn
	recordAbsent
	recordReplace
	recordDuty
	recordDismiss
	recordAdmit
	recordPlace
)

// recordTime changes nothing of the members, so it is not the control state's to apply.
const recordTime = 64

// apply changes nothing if it fails.
func (c *control) apply(record []byte) error {
	d, next := store.NewDecoder(record), c.clone()
	next.revision++
	kind, id := d.Uint(), d.Uint()
	switch m := next.withID(id); {
	case kind == 0 || kind > recordPlace:
		return fmt.Errorf("a control record is of type %d, which this build does not know; upgrade it", kind)
	case kind < recordDuty:
		if m != nil {
			next.changeMember(kind, m, &d)
		}
	case d.Uint() == c.layout:
		next.changeLayout(kind, id, &d)
	}
	if d.Err() != nil || !next.possible() {
		return store.ErrMalformed
	}
	next.agree()
	*c = next
	return nil
}

func (c *control) changeMember(kind uint64, m *member, d *store.Decoder) {
	switch kind {
	case recordJoin:
		if joins, nonce, s := d.Uint(), d.Uint(), decodeSettings(d); joins == m.joins && s.version >= c.version {
			c.lastIncarnation++
			m.endIncarnation()
			m.incarnation, m.joins, m.nonce, m.settings, m.absent = c.lastIncarnation, joins+1, nonce, s, false
		}
	case recordExpel:
		if d.Uint() == m.incarnation {
			m.endIncarnation()
		}
	case recordTurn:
		if incarnation, wants := d.Uint(), d.Bool(); incarnation == m.incarnation {
			c.setTurn(m, wants || m.duty != dutyActive)
		}
	case recordAbsent:
		if d.Uint() == m.joins && m.incarnation == 0 {
			m.absent = true
		}
	case recordReplace:
		if id, address := d.Uint(), d.Text(); m.incarnation == 0 && (id == m.id || c.withID(id) == nil) {
			m.id, m.address, c.layout = id, address, c.revision
		}
	}
}

func (m *member) endIncarnation() {
	if m.incarnation = 0; m.duty == dutyActive {
		m.turn = 0
	}
}

func (c *control) setTurn(m *member, wants bool) {
	if !wants {
		m.turn = 0
	} else if m.turn == 0 {
		m.turn = c.revision
	}
}

func (c *control) changeLayout(kind, id uint64, d *store.Decoder) {
	switch m := c.withID(id); {
	case kind == recordPlace:
		c.placement = decodePlacement(d)
	case kind == recordAdmit && m == nil && len(c.members) < config.MaxNodes:
		admitted := member{name: d.Text(), address: d.Text(), id: id, settings: decodeSettings(d)}
		for c.inSlot(admitted.slot) != nil {
			admitted.slot++
		}
		if admitted.version < c.version {
			return
		}
		c.members = append(c.members, admitted)
	case kind == recordDuty && m != nil:
		m.duty = decodeDuty(d)
		c.setTurn(m, m.duty != dutyActive)
	case kind == recordDismiss && m != nil && m.incarnation == 0:
		c.members = slices.DeleteFunc(c.members, func(other member) bool { return other.id == id })
	default:
		return
	}
	c.layout = c.revision
}

// record starts one that holds only while the layout is what it is now.
func (c *control) record(kind, id uint64) []byte { return store.AppendUint(nil, kind, id, c.layout) }
