// Package mosquitto turns a mosquitto.conf into Holdfast's settings.
//
// It reads the file as Mosquitto 2.0 does. The result is valid, and never more
// open than the original: a listener or a bridge with a restriction that Holdfast
// lacks is left out. A line that could mean two things is an error. Neither errors
// nor notes repeat a password. The package keeps no state.
package mosquitto

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// Result is an imported file.
type Result struct {
	// YAML is the settings that differ from Holdfast's defaults.
	YAML []byte
	// Notes are in the order in which Mosquitto reads their lines.
	Notes []Note
	// LeftOut counts the listeners and bridges that YAML lacks.
	LeftOut int
}

// Note says why a line was not carried over, or not exactly.
type Note struct {
	line
	why     string
	leftOut bool // whether the line cost a listener or a bridge
}

// String returns one printable line.
func (n Note) String() string { return printable(n.errorf("%s", n.why).Error()) }

// Import reads a mosquitto.conf and the files that it includes, but none of the
// others that it names.
func Import(path string) (Result, error) {
	lines, err := read(path)
	if err != nil {
		return Result{}, err
	}
	im, err := translate(lines)
	if err != nil {
		return Result{}, err
	}
	text, err := im.render(path)
	return Result{YAML: text, Notes: im.notes, LeftOut: im.leftOut}, err
}

// An importer builds settings out of a conf.
type importer struct {
	*conf
	settings config.Config
	notes    []Note
	leftOut  int
	remarks  []string // what changes although no line says so
}

func translate(lines []line) (*importer, error) {
	c, err := parse(lines)
	if err != nil {
		return nil, err
	}
	im := &importer{conf: c, settings: config.Default()}
	for _, l := range c.overridden {
		im.note(l, "a later line overrides it")
	}
	im.carryListeners()
	im.carryStorage()
	im.carryQueues()
	im.carryLimits()
	im.carryLog()
	im.carryBridges()
	im.noteDropped(c.global)
	slices.SortStableFunc(im.notes, func(a, b Note) int { return cmp.Compare(a.order, b.order) })
	return im, im.settings.Validate()
}

func (im *importer) note(l line, format string, args ...any) {
	im.notes = append(im.notes, Note{line: l, why: fmt.Sprintf(format, args...)})
}

// An obstacle is a line that keeps a listener or a bridge from being carried over.
type obstacle struct {
	line
	why string
}

// leaveOut reports whether there are any obstacles, and notes each.
func (im *importer) leaveOut(what string, obstacles []obstacle) bool {
	for _, o := range obstacles {
		im.notes = append(im.notes, Note{line: o.line, why: what + " left out: " + o.why, leftOut: true})
	}
	if len(obstacles) > 0 {
		im.leftOut++
	}
	return len(obstacles) > 0
}

// restrictions returns the lines of a section that restrict in a way that Holdfast cannot.
func (s *section) restrictions() (found []obstacle) {
	for _, l := range s.lines {
		if o := lookup(l.name); o.restricts != "" && l.value != o.idle {
			found = append(found, obstacle{l, o.restricts})
		}
	}
	return found
}

// noteDropped lists the lines of a section that are safe to go without.
func (im *importer) noteDropped(s *section) {
	for _, l := range s.lines {
		if o := lookup(l.name); o.dropped != "" && l.value != o.idle {
			im.note(l, "%s", o.dropped)
		}
	}
}
