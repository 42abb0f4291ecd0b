package listen

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
)

// Port is where clients connect. Its rules can be replaced while it is served, and it can
// be closed and opened again. It is safe for concurrent use.
type Port struct {
	addr  net.Addr
	rules atomic.Pointer[Rules]

	mu       sync.Mutex
	listener net.Listener // nil while it is closed
}

// NewPort puts l under rules.
func NewPort(l net.Listener, rules *Rules) *Port {
	p := &Port{addr: l.Addr(), listener: l}
	p.SetRules(rules)
	return p
}

// Addr returns the port's address, which it keeps while it is closed.
func (p *Port) Addr() net.Addr { return p.addr }

// Rules returns those in force.
func (p *Port) Rules() *Rules { return p.rules.Load() }

// SetRules takes effect for new handshakes, and in the Revoked of each client's
// peer. The protocol must be the same as before.
func (p *Port) SetRules(rules *Rules) { p.rules.Store(rules) }

// Close stops listening. It may be called again.
func (p *Port) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		p.listener.Close()
		p.listener = nil
	}
}

func (p *Port) current() net.Listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listener
}

// reopen listens again, unless the port is open.
func (p *Port) reopen() (reopened bool, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return false, nil
	}
	// The host is that of the settings, since addr does not tell :1883 from [::]:1883.
	// The number is that of addr, since the settings may say 0.
	host, _, hostErr := net.SplitHostPort(p.Rules().Address)
	_, number, numberErr := net.SplitHostPort(p.addr.String())
	if hostErr != nil || numberErr != nil {
		return false, fmt.Errorf("cannot listen on %s again, as the settings do not name it; restart the broker", p.addr)
	}
	l, err := Listen(net.JoinHostPort(host, number), "--listen")
	if err != nil {
		return false, err
	}
	p.listener = l
	return true, nil
}
