// Package auth decides who a client is, and what it may do.
//
// A [Gate] turns a [Login] into a [Grant]. Every way of doing so fails closed,
// and the work that strangers can cause is bounded in memory and in processor
// time. A grant never changes: after a reload, [Gate.Renew] gives its successor.
// Both are safe for concurrent use, and a nil one allows everything.
//
// A login is checked by the node that the client dialled. Reading is checked as a message is
// matched, and again if it has waited. No record applies a rule, so nodes whose files differ
// cannot diverge.
package auth

import "errors"

// Each refusal wraps one of these. Its text holds no secret, and does not say
// whether a user exists, so the client may be shown it.
var (
	ErrBadCredentials = errors.New("bad user name or password")
	ErrNotAuthorized  = errors.New("not authorised")
	ErrUnavailable    = errors.New("logins cannot be checked now")
)

// Login is what a client offers in its CONNECT.
type Login struct {
	Peer Peer
	// ClientID is the one that the client will have, so not an empty one.
	ClientID    string
	User        string
	HasUser     bool
	Password    []byte // borrowed until Admit returns
	HasPassword bool
}
