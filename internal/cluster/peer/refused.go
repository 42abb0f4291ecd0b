package peer

import (
	"fmt"
	"net"
	"slices"
	"time"
)

// maxTurnedAway bounds the refusals that are remembered. One more displaces the oldest.
const maxTurnedAway = 16

// turnedAway is a host whose connections are refused. A node that is set up wrongly
// tries several times a second, each time from another port.
type turnedAway struct {
	host string
	why  error
	at   time.Time
}

// refused remembers a refusal, and logs it if it is news.
func (m *Mesh) refused(remote net.Addr, why error) {
	host, _, _ := net.SplitHostPort(remote.String()) // a pipe has none
	m.mu.Lock()
	before := len(m.turnedAway)
	m.turnedAway = slices.DeleteFunc(m.turnedAway, func(t turnedAway) bool {
		return t.host == host && rootCause(t.why) == rootCause(why) && time.Since(t.at) < forgetAfter
	})
	news := len(m.turnedAway) == before
	m.turnedAway = append(m.turnedAway, turnedAway{host: host, why: why, at: time.Now()})
	if len(m.turnedAway) > maxTurnedAway {
		m.turnedAway = slices.Delete(m.turnedAway, 0, 1)
	}
	m.mu.Unlock()
	if news {
		m.log.Warn("refused a connection on the cluster's port", "remote", remote, "error", why)
	}
}

// Refusals describes the connections that were refused in the last three seconds.
func (m *Mesh) Refusals() (lines []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range m.turnedAway {
		if time.Since(t.at) < patience {
			lines = append(lines, fmt.Sprintf("a connection from %s was refused: %v", t.host, t.why))
		}
	}
	return lines
}
