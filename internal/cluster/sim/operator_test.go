package sim

import (
	"errors"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// What an operator does to a cluster. An order may be lost with the node that took it, so
// each is given again until it shows.

// nextVersion stands for a later build, which has nothing new but its number.
const nextVersion = shard.Version + 1

// maxMachines is how many a run can ever have, as a digit names each.
const maxMachines = 10

// add starts an empty node, which knows of the others.
func (w *world) add() {
	m := newMachine(w, len(w.all))
	m.version = nextVersion
	w.trace(m.name, "IS ADDED")
	w.all, w.machines, w.resized = append(w.all, m), append(w.machines, m), true
	m.start()
}

// ask returns a node that serves, with its view of the cluster, or nil.
func (w *world) ask() (*machine, inspect.Cluster) {
	for _, m := range w.shuffled() {
		if m.process != nil && !m.paused && m.node.Ready() {
			status, _ := m.node.Status()
			return m, status
		}
	}
	return nil, inspect.Cluster{}
}

// assign sees to it that a member has a duty, until it is given another.
func (w *world) assign(m *machine, duty string) {
	w.trace(m.name, "IS TO BE %s", duty)
	w.resized = w.resized || duty == inspect.DutyLeaving
	started := m.duty != ""
	if m.duty = duty; started {
		return
	}
	var insist func()
	insist = func() {
		w.after(3*w.tick(), insist)
		at, status := w.ask()
		if at == nil {
			return
		}
		switch shown := status.Member(m.name); {
		case shown == nil && m.duty == inspect.DutyLeaving && m.listed && !status.Replication.InProgress:
			w.retire(m)
		case shown == nil:
		case shown.Duty == m.duty:
			m.listed = true
		default:
			at.node.Assign(m.name, m.duty, func(err error) {
				if errors.Is(err, inspect.ErrInvalid) {
					w.cancelDrains()
				}
			})
		}
	}
	insist()
}

// cancelDrains is the answer to an order that is refused since it would leave no node ready.
func (w *world) cancelDrains() {
	for _, m := range w.machines {
		if m.duty == inspect.DutyDrained {
			w.assign(m, inspect.DutyActive)
		}
	}
}

// remove takes out a machine that every node knows for a member.
func (w *world) remove(m *machine) {
	m.listed, m.version = true, nextVersion // the cluster's may rise without it
	w.assign(m, inspect.DutyLeaving)
}

// retire stops a machine that is no member any more.
func (w *world) retire(m *machine) {
	if slices.Contains(w.machines, m) {
		w.trace(m.name, "IS GONE")
		m.crash()
		w.machines, m.gone, m.version = w.except(m), true, nextVersion
	}
}

// destroy loses a machine for good, with its disk.
func (w *world) destroy(m *machine) {
	m.wipe()
	w.retire(m)
	w.remove(m)
}

// staying returns the machines that are not being removed.
func (w *world) staying() []*machine {
	return slices.DeleteFunc(w.except(), func(m *machine) bool { return m.duty == inspect.DutyLeaving })
}

// recoverAt has a survivor plan a recovery and carry it out, until it has.
func (w *world) recoverAt(m *machine, done func(inspect.Recovery)) {
	w.resized = true
	before, plan := m.clusterID, inspect.Recovery{}
	var insist func()
	insist = func() {
		if m.process != nil && !m.paused {
			if status, _ := m.node.Status(); status.ID != "" && status.ID != before {
				w.seen["recovery"]++
				done(plan)
				return
			}
			node := m.node
			node.PlanRecovery(func(p inspect.Recovery, err error) {
				if err == nil && len(p.Survivors) == len(w.machines) {
					w.trace(m.name, "RECOVERS %+v", p)
					plan = p
					node.Recover(p.ID, func(error) {})
				}
			})
		}
		w.after(4*w.tick(), insist)
	}
	insist()
}

// revive starts a machine that is no member, on the data that it had.
func (m *machine) revive() {
	m.gone = false
	m.disk.full = false
	m.start()
	m.gone = true
}

// unmanaged objects while the members, or their duties, are not what the operator wants.
func (w *world) unmanaged() *violation {
	for _, m := range w.machines {
		if m.process == nil {
			continue
		}
		status, _ := m.node.Status()
		if shown := status.Member(m.name); m.duty == inspect.DutyLeaving || len(status.Members) != len(w.machines) || shown == nil || m.duty != "" && shown.Duty != m.duty {
			return violated(stuck, "%s, which should be %q among %v, sees the members %+v: %v", m, m.duty, w.machines, status.Members, status.Problems)
		}
	}
	return nil
}

// unfenced objects while a former member that is running has not been told so.
func (w *world) unfenced() *violation {
	for _, m := range w.all {
		if m.gone && m.process != nil && (m.node.Ready() || !m.node.SafeToStop().Safe) {
			return violated(twoLive, "%s is not fenced: %s", m, m.node.Problem())
		}
	}
	return nil
}
