package mend

import (
	"errors"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

const (
	// scrubStep is about how much is read while checkpoints wait.
	scrubStep = 256 << 10

	// leastPass is what a pass counts as, so that a small store is not read without rest. That
	// much may be read at once, which checks a small store as soon as it is opened.
	leastPass = 64 << 20

	// hurriedRate is the least rate while damage is likely or could not be mended, or a check is awaited.
	hurriedRate = 64 << 20
)

// scrubber paces the passes of a scrub.
type scrubber struct {
	opts     *Options
	pass     *store.Scrub // nil between passes
	progress inspect.Scrub
	problem  error // that ended the last pass

	credit    int64 // the bytes that it may read now
	creditAt  time.Duration
	unchecked int64 // bytes read since it last looked for deleted files

	// alarmed lasts until all has been read since damage was first found.
	alarmed        bool
	fingerprinting bool // this pass is giving bodies their fingerprints

	asked, checked uint64 // the last check that the node wants, and the last that is done
}

// alarm begins a hurried pass, unless one is under way, and reports whether it has.
func (s *scrubber) alarm() bool {
	if s.alarmed {
		return false
	}
	s.alarmed = true
	s.restart()
	return true
}

// check begins a hurried pass, if the node has asked for another.
func (s *scrubber) check(asked uint64) error {
	if asked == s.asked {
		return nil
	}
	if err := s.opts.Local.Checkpoint(); err != nil { // a pass reads only what is in the index
		return err
	}
	s.asked = asked
	s.restart()
	return nil
}

func (s *scrubber) restart() { s.pass, s.credit = nil, max(s.credit, scrubStep) }

func (s *scrubber) earn(now time.Duration) {
	rate := s.opts.Rate
	if s.alarmed || s.fingerprinting || s.checked != s.asked {
		rate = max(rate, hurriedRate)
	}
	earned := min(float64(rate)*(now-s.creditAt).Seconds(), 2*leastPass)
	s.credit, s.creditAt = min(s.credit+int64(earned), leastPass), now
}

// step reads a little if that is due, and reports whether more is.
func (s *scrubber) step(now time.Duration) (damage []store.Damage, more bool, err error) {
	s.earn(now)
	if s.credit <= 0 {
		return nil, false, nil
	}
	if s.pass == nil || s.unchecked >= leastPass {
		if err := s.recheck(); err != nil {
			return nil, false, err
		}
	}
	var found store.Findings
	err = s.opts.Local.Tend(func() (err error) {
		if s.pass == nil {
			s.pass = s.opts.Disk.Scrub()
		}
		before := s.pass.Read
		found, err = s.pass.Step(scrubStep)
		s.credit, s.unchecked = s.credit-(s.pass.Read-before), s.unchecked+s.pass.Read-before
		return err
	})
	if err != nil {
		return nil, false, s.abandon(err)
	}
	s.fingerprinting = s.fingerprinting || found.Fingerprinted
	s.progress.BytesRead, s.progress.BytesTotal = s.pass.Read, s.pass.Total
	if s.pass.Done {
		s.progress.BytesTotal = s.pass.Read // which was an estimate
		s.rest(nil)
		s.alarmed = false
		s.checked = s.asked
		s.progress.Passes++
		s.progress.LastPass = new(time.UnixMilli(s.opts.Clock.Read().Wall).UTC())
	}
	return found.Damage, s.credit > 0, nil
}

// rest ends a pass.
func (s *scrubber) rest(problem error) {
	s.credit -= max(leastPass-s.pass.Read, 0)
	s.pass, s.problem, s.fingerprinting = nil, problem, false
}

// abandon ends a pass that cannot go on. A node whose keys are damaged stops, to be refilled.
// A single broker has nothing better than what it has, so it only warns.
func (s *scrubber) abandon(cause error) error {
	if s.pass == nil || s.opts.Peers != nil && isDamage(cause) {
		return cause
	}
	if s.problem == nil {
		s.opts.Logger.Error("the scrub cannot read the store; check the disk, and run holdfast data verify", "error", cause)
	}
	s.alarmed = false
	s.rest(cause)
	return nil
}

// recheck looks for files that have been deleted. If a restart would need one, it moves the
// checkpoint on to a new file.
func (s *scrubber) recheck() error {
	s.unchecked = 0
	if !s.opts.Disk.Recheck() {
		return nil
	}
	s.opts.Logger.Error("the newest part of the log has been deleted, so a new file is begun")
	end, err := s.opts.Local.AppendMoved([]byte{store.MovedBatch})
	if errors.Is(err, store.ErrNoSpace) {
		return passing(err)
	} else if err != nil {
		return err
	}
	return s.opts.Local.CheckpointUpTo(end)
}
