package session

import (
	"crypto/rand"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/delivery"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// identity is who a connection is.
type identity struct {
	peer  delivery.Peer // fixed before the client id is claimed
	login *login        // until CONNACK; nil for a part of the broker
	grant *auth.Grant   // nil unless the gate let it in
	until clock.Time    // when that ends
}

// login is a CONNECT before the gate. Until there is a verdict that packet stays unread,
// within the bounds of any other, and the connection is paused.
type login struct {
	peer           auth.Peer
	clientID, user string
	asked          bool

	met   atomic.Bool // by the asker and by the gate, as each is through
	done  atomic.Bool // there is a verdict, or the connection has ended without one
	grant *auth.Grant
	err   error
}

func (l *login) pending() bool { return l != nil && l.asked && !l.done.Load() }

// The client ids that start with these are the broker's own, as are those of residents.
const (
	// ProgramPrefix is for a program that embeds the broker.
	ProgramPrefix = "$program/"
	// APIPrefix is for the API to publish and listen. An operator is not shown those clients,
	// and their comings and goings are not announced.
	APIPrefix = "$api/"
)

var (
	errPending      = errors.New("the packet has to wait")
	errLoginTimeout = packet.Errorf(packet.ServerUnavailable, "the login was not checked within limits.connect_timeout")
	errTokenExpired = packet.Errorf(packet.NotAuthorized, "its credentials have expired")
	errResidentID   = packet.Errorf(packet.ClientIDNotValid, "client ids that start with %s are the broker's own", delivery.BridgePrefix)
	errProgramID    = packet.Errorf(packet.ClientIDNotValid, "client ids that start with %s are the broker's own", ProgramPrefix)
)

// authenticate returns nil if the CONNECT may go on, and errPending if it is to be
// handled again once the gate has answered.
func (c *Conn) authenticate(t *turn.Turn, p *packet.Connect) error {
	l, gate := c.login, c.server.router.Gate
	switch {
	case c.peer.Internal:
		return nil
	case delivery.IsResident(p.ClientID):
		return errResidentID
	case strings.HasPrefix(p.ClientID, ProgramPrefix):
		return errProgramID
	case !l.asked:
		l.ask(gate, p, func() { c.server.router.Scheduler.Do(func(t *turn.Turn) { t.Schedule(&c.task) }) })
	}
	if l.pending() {
		return errPending
	}
	if l.err != nil {
		return refusalOf(l.err)
	}
	// A review that ran meanwhile found no grant to renew.
	grant, err := gate.Renew(l.grant)
	if err != nil {
		return refusalOf(err)
	}
	c.peer.User = shard.User{Name: grant.User, Named: grant.HasUser, Proved: grant.Owner != ""}
	c.setGrant(t, grant)
	return nil
}

// ask calls late if the verdict comes after it has returned.
func (l *login) ask(gate *auth.Gate, p *packet.Connect, late func()) {
	l.asked, l.user = true, string(p.Username)
	l.clientID = p.ClientID
	if l.clientID == "" {
		l.clientID = autoID()
	}
	if gate == nil {
		l.grant = &auth.Grant{User: l.user, HasUser: p.Username != nil}
		l.done.Store(true)
		return
	}
	gate.Admit(auth.Login{
		Peer: l.peer, ClientID: l.clientID,
		User: l.user, HasUser: p.Username != nil, Password: p.Password, HasPassword: p.Password != nil,
	}, func(grant *auth.Grant, err error) {
		l.grant, l.err = grant, err
		if l.met.Swap(true) && !l.done.Swap(true) {
			late()
		}
	})
	if l.met.Swap(true) {
		l.done.Store(true)
	}
}

func autoID() string { return "auto-" + rand.Text() }

func refusalOf(err error) *packet.Error {
	code := packet.NotAuthorized
	switch {
	case errors.Is(err, auth.ErrBadCredentials):
		code = packet.BadUsernameOrPassword
	case errors.Is(err, auth.ErrUnavailable):
		code = packet.ServerUnavailable
	}
	return packet.Errorf(code, "%v", err)
}

func (c *Conn) setGrant(t *turn.Turn, grant *auth.Grant) {
	c.grant, c.until = grant, clock.Never
	if !grant.Until.IsZero() {
		c.until = t.Now + clock.Time(grant.Until.UnixMilli()-c.server.router.Scheduler.Time.Read().Wall)
	}
}

func (c *Conn) review(t *turn.Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase >= closing {
		return
	}
	if c.grant != nil {
		if grant, err := c.server.router.Gate.Renew(c.grant); err != nil {
			c.Kick(t, packet.Errorf(packet.NotAuthorized, "%v", err))
		} else {
			c.setGrant(t, grant)
		}
	}
	if c.attachment != nil {
		c.takeRights()
		t.Schedule(&c.task) // it may have deliveries that were withheld
	}
}

// takeRights puts a connection that has named its client id under the rules in force,
// unless it is the broker's own.
func (c *Conn) takeRights() {
	if !c.peer.Internal {
		c.out.SetRights(c.server.router.Rules.RightsOf(c.peer.User, c.out.ID))
	}
}

func (c *Conn) mayWrite(name []byte) bool {
	rights := c.out.Rights()
	return rights == nil || rights.CanPublish(name)
}

func (c *Conn) maySubscribe(filter string) bool {
	return c.peer.Internal || c.server.router.Gate == nil || c.grant.CanSubscribe(filter)
}
