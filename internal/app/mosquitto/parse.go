package mosquitto

import "slices"

// A conf is the lines of a mosquitto.conf, sorted by what they apply to.
type conf struct {
	global     *section
	fallback   *section // the default listener, whether or not it is open
	listeners  []*section
	bridges    []*section
	overridden []line
}

// A section is the lines for one listener, one bridge or the whole broker.
type section struct {
	head  line // the listener or connection line
	lines []line
}

func (s *section) index(name string) int {
	return slices.IndexFunc(s.lines, func(l line) bool { return canonical(l.name) == name })
}

// get returns the line of an option, which may not be given.
func (s *section) get(name string) line {
	if i := s.index(name); i >= 0 {
		return s.lines[i]
	}
	return line{}
}

func (s *section) all(name string) []line {
	return slices.DeleteFunc(slices.Clone(s.lines), func(l line) bool { return l.name != name })
}

// A parser fills a conf.
type parser struct {
	conf
	// Each file starts at the default listener and outside any bridge, and the main
	// one goes on after an include where it was.
	currentListener, currentBridge map[int]*section
	firstSecurity                  line
}

func parse(lines []line) (*conf, error) {
	p := &parser{
		conf:            conf{global: new(section), fallback: new(section)},
		currentListener: map[int]*section{}, currentBridge: map[int]*section{},
	}
	for _, l := range lines {
		if err := p.take(l); err != nil {
			return nil, err
		}
	}
	for _, b := range p.bridges {
		for _, needed := range []string{"address", "topic"} {
			if !b.get(needed).given() {
				return nil, b.head.errorf("it has no %s line; add one in the same file", needed)
			}
		}
	}
	return &p.conf, nil
}

func (p *parser) take(l line) (err error) {
	o := lookup(l.name)
	if l.value, err = o.syntax(l.value); err != nil {
		return l.errorf("%w", err)
	}
	switch l.name {
	case "listener":
		p.currentListener[l.reading] = &section{head: l}
		p.listeners = append(p.listeners, p.currentListener[l.reading])
		return nil
	case "connection":
		if i := slices.IndexFunc(p.bridges, func(b *section) bool { return b.head.value == l.value }); i >= 0 {
			return l.errorf("the bridge at %s has the same name; give each its own", p.bridges[i].head.place())
		}
		p.currentBridge[l.reading] = &section{head: l}
		p.bridges = append(p.bridges, p.currentBridge[l.reading])
		return nil
	case "per_listener_settings":
		if p.firstSecurity.given() && l.isTrue() != p.perListener() {
			return l.errorf("it changes what %s at %s applies to; move it to the top", p.firstSecurity.name, p.firstSecurity.place())
		}
	}
	if o.scope == security && !p.firstSecurity.given() {
		p.firstSecurity = l
	}
	s := p.sectionFor(l, o.scope)
	if s == nil {
		return l.errorf("it is for a bridge; put it after a connection line in the same file")
	}
	return p.put(s, l, o)
}

func (c *conf) perListener() bool { return c.global.get("per_listener_settings").isTrue() }

func (p *parser) sectionFor(l line, scope scope) *section {
	switch {
	case scope == bridge:
		return p.currentBridge[l.reading]
	case scope == global, scope == security && !p.perListener():
		return p.global
	case l.name == "port", l.name == "bind_address", p.currentListener[l.reading] == nil:
		return p.fallback
	}
	return p.currentListener[l.reading]
}

func (p *parser) put(s *section, l line, o option) error {
	if i := s.index(canonical(l.name)); i >= 0 && !o.repeats {
		earlier := s.lines[i]
		if o.once {
			return l.errorf("already set at %s; keep one of the two", earlier.place())
		}
		if earlier.value != l.value {
			p.overridden = append(p.overridden, earlier)
		}
		s.lines = slices.Delete(s.lines, i, i+1)
	}
	s.lines = append(s.lines, l)
	return nil
}
