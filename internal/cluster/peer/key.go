package peer

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"sync"
)

// Every node derives the same Ed25519 key from the secret, and trusts whoever can
// sign a handshake with it. Anyone who connects sees the public key and can try
// guesses against it, which is why the derivation is slow. It is part of the format.
const (
	keySalt       = "holdfast peer key 1"
	keyIterations = 600_000
	maxCachedKeys = 16
)

var cache = struct {
	sync.Mutex
	configs map[string]*tls.Config // by secret; emptied when it is full
}{configs: map[string]*tls.Config{}}

// configFor returns the TLS settings for both ends of a connection. A handshake
// with them proves only that each end holds the key that it shows. No name or date
// is looked at, and [keyring.check] must follow.
func configFor(secret string) (*tls.Config, error) {
	cache.Lock()
	defer cache.Unlock()
	if config := cache.configs[secret]; config != nil {
		return config, nil
	}
	seed, err := pbkdf2.Key(sha256.New, secret, []byte(keySalt), keyIterations, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{SerialNumber: big.NewInt(version)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	if len(cache.configs) == maxCachedKeys {
		clear(cache.configs)
	}
	cache.configs[secret] = &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth:                  tls.RequireAnyClientCert,
		InsecureSkipVerify:          true,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}
	return cache.configs[secret], nil
}

func publicKey(config *tls.Config) ed25519.PublicKey {
	return config.Certificates[0].PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
}
