package peer

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
)

// A keyring is the keys that a node answers to: that of its secret, and while the
// secret is rotated, that of the previous one. Both ends of a connection must show the
// same key, since a peer may have only one.
//
// The listener shows its key first. So the dialler names those that it has, as the
// protocols of its TLS hello, and then follows the listener's choice.
type keyring []*tls.Config // the newest first

func newKeyring(secret, previous string) (keyring, error) {
	secrets := []string{secret}
	if previous != "" {
		secrets = append(secrets, previous)
	}
	var ring keyring
	for _, s := range secrets {
		config, err := configFor(s)
		if err != nil {
			return nil, err
		}
		ring = append(ring, config)
	}
	return ring, nil
}

// keyName tells no more of a key than its certificate does. It is part of the format.
func keyName(config *tls.Config) string {
	sum := sha256.Sum256(publicKey(config))
	return fmt.Sprintf("key-%x", sum[:4])
}

// server returns the listener's end of a connection.
func (k keyring) server(conn net.Conn) *tls.Conn {
	return tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		return k.named(hello.SupportedProtos), nil
	}})
}

// named returns the newest key that a dialler has too. If there is none, any key will do to
// show it that its secret is wrong.
func (k keyring) named(names []string) *tls.Config {
	for _, config := range k {
		if slices.Contains(names, keyName(config)) {
			return config
		}
	}
	return k[0]
}

// client returns the dialler's end of a connection.
func (k keyring) client(conn net.Conn) *tls.Conn {
	config := k[0].Clone()
	for _, key := range k {
		config.NextProtos = append(config.NextProtos, keyName(key))
	}
	shown := 0
	config.VerifyConnection = func(state tls.ConnectionState) error {
		shown = max(k.index(state), 0) // check refuses one that is not on the ring
		return nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &k[shown].Certificates[0], nil
	}
	return tls.Client(conn, config)
}

// index returns the place of the key that the other end has shown, or -1.
func (k keyring) index(state tls.ConnectionState) int {
	theirs := state.PeerCertificates
	return slices.IndexFunc(k, func(config *tls.Config) bool {
		return len(theirs) > 0 && publicKey(config).Equal(theirs[0].PublicKey)
	})
}

// check completes the handshake and then compares keys. In that order, both ends
// learn of a wrong secret, where one would otherwise see only a TLS alert.
func (k keyring) check(conn *tls.Conn) error {
	if err := conn.Handshake(); err != nil {
		return err
	}
	if k.index(conn.ConnectionState()) < 0 {
		return fmt.Errorf("%w: give cluster.secret the same value on every node, or while it changes, set cluster.previous_secret", ErrSecret)
	}
	return nil
}
