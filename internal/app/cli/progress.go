package cli

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// A progress tells how far a long job has got: on a terminal in one line that it
// redraws, elsewhere in a new line every few seconds. A quick job shows nothing.
// It is for one goroutine.
type progress struct {
	w           io.Writer
	label       string
	format      func(int64) string
	done, total int64
	terminal    bool
	drawn       bool // the terminal's line needs clearing
	shown       time.Time
}

// newProgress counts towards total, which may be an estimate, or 0 if unknown.
// format is humanSize for bytes and humanCount for things.
func newProgress(w io.Writer, label string, total int64, format func(int64) string) *progress {
	return &progress{w: w, label: label, format: format, total: total, terminal: writesToTerminal(w), shown: time.Now()}
}

// Write counts bytes, for use with [io.TeeReader] or [io.MultiWriter].
func (p *progress) Write(b []byte) (int, error) {
	p.add(int64(len(b)))
	return len(b), nil
}

func (p *progress) add(n int64) {
	if p.done += n; !p.due() {
		return
	}
	line := p.label + ": " + p.format(p.done)
	if p.total > p.done {
		line += fmt.Sprintf(" of about %s (%d%%)", p.format(p.total), 100*p.done/p.total)
	}
	p.show(line)
}

func (p *progress) due() bool {
	interval := 2 * time.Second
	if p.terminal {
		interval = 200 * time.Millisecond
	}
	return time.Since(p.shown) >= interval
}

// show writes a line, unless the last is too recent.
func (p *progress) show(line string) {
	if !p.due() {
		return
	}
	p.shown = time.Now()
	if p.drawn = p.terminal; p.drawn {
		fmt.Fprint(p.w, clearLine+strings.ToValidUTF8(line[:min(len(line), maxRedrawn)], ""))
	} else {
		fmt.Fprintln(p.w, line)
	}
}

const clearLine = "\r\x1b[K"

// maxRedrawn fits any terminal. A line that wrapped could not be cleared.
const maxRedrawn = 79

// clear makes way for a result or an error.
func (p *progress) clear() {
	if p.drawn {
		fmt.Fprint(p.w, clearLine)
		p.drawn = false
	}
}
