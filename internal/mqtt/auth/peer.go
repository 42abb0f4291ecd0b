package auth

// Peer is what a transport knows of a client before it has said anything in MQTT.
type Peer struct {
	// Remote is its address, or the one that a trusted proxy gave for it.
	Remote string
	// Name is the identity in its certificate, if it showed one that was verified.
	Name string
	// Revoked, unless nil, says why the certificate would be refused now, or returns nil.
	Revoked func() error
	// ForeignPage is the origin of the web page that it is, unless the listener allows that.
	ForeignPage string
	// Internal marks a part of the broker itself, such as a bridge. No rule binds it.
	Internal bool
}
