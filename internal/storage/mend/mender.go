// Package mend finds damage in a node's store, and mends it from other nodes.
//
// A scrub reads everything at a set rate. A body that it, or any other read, finds damaged is
// asked for by its fingerprint, and stored again in place. That needs no leader and no quorum,
// and takes nothing from the copies that are whole, so any one good copy is enough. A body is
// lost only when every member has twice looked for it in vain; on a single broker, at once.
//
// A [Mender] starts no goroutine and has its time given to it, so a simulation can run it.
//
// A body's id is a position in one node's log, and means nothing to another. Its fingerprint is when
// it was published, its length and its checksum, for which the member that is asked scans its own
// index. So any replica can lend, however far behind it is, and two nodes can mend each other, which
// copying a whole shard could not do. The price is five bytes of index for each body, and a scan for
// each 4,096 that are wanted.
package mend

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/commit"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// Options is what a [Mender] is built from.
type Options struct {
	Disk  *store.Disk
	Local *commit.Local
	State *shard.State
	Clock Clock
	// Rate is the bytes that the scrub reads in a second.
	Rate int64
	// Peers is nil for a single broker.
	Peers  *Peers
	Logger *slog.Logger
}

// Clock is broker time, and the time since the start.
type Clock interface {
	Read() clock.Reading
	Uptime() time.Duration
}

// StepEvery is the longest that a [Mender] should go without a step.
const StepEvery = 100 * time.Millisecond

// Mender looks after one store. One goroutine calls [Mender.Step], and any may ask for its report.
type Mender struct {
	opts   Options
	scrub  scrubber
	search searcher
	losses losses
	report atomic.Pointer[Report]
}

// Report is what a [Mender] last knew.
type Report struct {
	inspect.Scrub
	Faults []inspect.Fault // which do not name the node
	// Checked is [View.Checks] as it was when the last finished pass began. It is zero while
	// any damage is neither mended nor given up.
	Checked uint64
}

// New returns a mender that is about to begin its first pass.
func New(opts Options) *Mender {
	m := &Mender{opts: opts}
	m.scrub = scrubber{opts: &m.opts, credit: leastPass}
	m.search = searcher{opts: &m.opts, wants: map[store.MessageID]*want{}, hints: map[uint64]uint64{}}
	m.losses = losses{opts: &m.opts}
	if opts.Disk.LacksSegment() {
		m.scrub.alarm()
	}
	m.publish()
	return m
}

// Step does a little of whatever is due, waiting for the disk, and reports whether more is.
func (m *Mender) Step() (more bool) {
	if m.opts.Local.Err() != nil {
		return false
	}
	more, err := m.work(m.opts.Clock.Uptime())
	if err != nil && !errors.Is(err, store.ErrPostponed) {
		_ = m.opts.Local.Fail(err) // which logs it
	}
	m.publish()
	return more && err == nil
}

func (m *Mender) work(now time.Duration) (more bool, err error) {
	if m.opts.Peers != nil {
		if err := m.lend(); err != nil {
			return false, err
		}
		if err := m.scrub.check(m.opts.Peers.seen().Checks); err != nil {
			return false, err
		}
	}
	damage, err := m.examineSuspects()
	if err != nil {
		return false, err
	}
	if len(m.search.wants) < store.MaxSuspects {
		found, due, err := m.scrub.step(now)
		if err != nil {
			return false, err
		}
		damage, more = append(damage, found...), due
	}
	m.admit(damage)
	lost, err := m.search.step(now)
	if err != nil {
		return false, err
	}
	m.losses.add(lost)
	m.losses.step(now)
	return more, nil
}

// examineSuspects returns the damage that reads have met.
func (m *Mender) examineSuspects() (damage []store.Damage, err error) {
	ids := m.search.unknown(m.opts.Disk.TakeSuspects())
	if len(ids) == 0 {
		return nil, nil
	}
	if !m.opts.Disk.Indexed(ids[len(ids)-1]) {
		if err := m.opts.Local.Checkpoint(); err != nil {
			return nil, err
		}
	}
	err = m.opts.Local.Tend(func() (err error) {
		damage, err = m.opts.Disk.Examine(ids)
		return passing(err)
	})
	return damage, err
}

// admit has damage searched for. Where there is some there is likely to be more, so the
// scrub hurries.
func (m *Mender) admit(damage []store.Damage) {
	for _, d := range damage {
		switch added := m.search.add(d); {
		case d.Lost:
			m.losses.suspected = true
		case added && m.scrub.alarm():
			m.opts.Logger.Error("a stored message is damaged, so all the rest are being checked; check the disk", "where", m.opts.Disk.Where(d.ID))
		}
	}
}

// passing marks the failure of a read as one that may work later, unless it shows damage.
func passing(err error) error {
	if err == nil || isDamage(err) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrPostponed, err)
}

func isDamage(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrMalformed)
}

// Report returns what the last step left. The caller must not change it.
func (m *Mender) Report() *Report { return m.report.Load() }

func (m *Mender) publish() {
	r := &Report{Scrub: m.scrub.progress}
	r.Damaged, r.Mended = m.search.damaged, m.search.mended
	r.Lost, r.Losses = m.losses.total, append([]inspect.QueueLoss{}, m.losses.queues...)
	if len(m.search.wants) == 0 && !m.scrub.alarmed {
		r.Checked = m.scrub.checked
	}
	switch {
	case r.Damaged > 0:
		r.Faults = append(r.Faults, m.search.fault())
	case m.scrub.alarmed || m.losses.unnamed():
		r.Faults = append(r.Faults, inspect.Fault{
			Kind: inspect.FaultDamaged, Cause: "it has found damage, and is checking the rest of its store", Remedy: "check its disk",
		})
	}
	if r.Lost > 0 {
		r.Faults = append(r.Faults, m.losses.fault())
	}
	if m.scrub.problem != nil {
		r.Faults = append(r.Faults, inspect.Fault{
			Kind: inspect.FaultDamaged, Cause: "its store cannot be read: " + m.scrub.problem.Error(), Remedy: "check its disk, and run holdfast data verify",
		})
	}
	m.report.Store(r)
}
