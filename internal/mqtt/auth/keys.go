package auth

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// A key checks the signatures of tokens. It, and not the token, decides which
// algorithms may be used.
type key struct {
	id          string
	algorithms  []string
	material    any
	fingerprint [sha256.Size]byte
}

func secretKey(secret string) key {
	return key{algorithms: []string{"HS256", "HS384", "HS512"}, material: []byte(secret), fingerprint: sha256.Sum256([]byte(secret))}
}

const (
	maxKeys       = 100
	maxKeySetSize = 1 << 20
	minRSABits    = 2048
)

// parseKeySet returns the public signing keys of a JWKS, which may be none. It
// skips the others, as RFC 7517 section 5 asks.
func parseKeySet(text []byte) ([]key, error) {
	var set struct{ Keys []json.RawMessage }
	if json.Unmarshal(text, &set) != nil || set.Keys == nil {
		return nil, errors.New(`not a JSON Web Key Set; it must look like {"keys": [...]}`)
	}
	if len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("more than %d keys; remove those that are out of use", maxKeys)
	}
	var keys []key
	for _, raw := range set.Keys {
		var jwk jose.JSONWebKey
		if jwk.UnmarshalJSON(raw) != nil || jwk.Use != "" && jwk.Use != "sig" {
			continue
		}
		algorithms := algorithmsOf(jwk.Key)
		if jwk.Algorithm != "" {
			algorithms = slices.DeleteFunc(algorithms, func(name string) bool { return name != jwk.Algorithm })
		}
		if len(algorithms) == 0 {
			continue
		}
		if fingerprint, err := jwk.Thumbprint(crypto.SHA256); err == nil {
			keys = append(keys, key{jwk.KeyID, algorithms, jwk.Key, [sha256.Size]byte(fingerprint)})
		}
	}
	return keys, nil
}

func algorithmsOf(public any) []string {
	switch k := public.(type) {
	case *rsa.PublicKey:
		if k.N.BitLen() >= minRSABits {
			return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
		}
	case *ecdsa.PublicKey:
		return map[string][]string{"P-256": {"ES256"}, "P-384": {"ES384"}, "P-521": {"ES512"}}[k.Params().Name]
	case ed25519.PublicKey:
		return []string{"EdDSA"}
	}
	return nil
}

func parseKeyFile(path, text string) ([]key, error) {
	keys, err := parseKeySet([]byte(text))
	if err == nil && len(keys) == 0 {
		err = fmt.Errorf("no public signing key; add one of type EC, Ed25519, or RSA with at least %d bits", minRSABits)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return keys, nil
}

// The life of keys that are fetched.
const (
	keysFresh    = 5 * time.Minute // then a login has them fetched again
	keysUsable   = 24 * time.Hour  // while that fails
	fetchPause   = 5 * time.Second // between fetches, whatever key ids strangers make up
	fetchTimeout = 5 * time.Second
)

// remoteKeys is a JWKS that is fetched when logins need it.
type remoteKeys struct {
	url  string
	web  *http.Client
	log  *slog.Logger
	last atomic.Pointer[fetchedKeys]

	fetching chan struct{} // a lock that can be given up on
	tried    time.Time
}

type fetchedKeys struct {
	keys []key
	at   time.Time
}

func newRemoteKeys(url string, web *http.Client, log *slog.Logger) *remoteKeys {
	return &remoteKeys{url: url, web: web, log: log, fetching: make(chan struct{}, 1)}
}

// within returns the keys if they were fetched no longer ago than age.
func (r *remoteKeys) within(age time.Duration) (keys []key, ok bool) {
	if last := r.last.Load(); last != nil && time.Since(last.at) <= age {
		return last.keys, true
	}
	return nil, false
}

// get returns the keys, after fetching them if they are old or were found lacking.
func (r *remoteKeys) get(ctx context.Context, lacking bool) ([]key, error) {
	if _, fresh := r.within(keysFresh); lacking || !fresh {
		select {
		case r.fetching <- struct{}{}:
			if time.Since(r.tried) >= fetchPause {
				r.refresh(ctx)
			}
			<-r.fetching
		case <-ctx.Done():
		}
	}
	keys, ok := r.within(keysUsable)
	if !ok {
		return nil, fmt.Errorf("%w: the keys that sign tokens could not be fetched", ErrUnavailable)
	}
	return keys, nil
}

// reload fetches the keys, however lately that was last tried.
func (r *remoteKeys) reload(ctx context.Context) {
	r.fetching <- struct{}{}
	r.refresh(ctx)
	<-r.fetching
}

func (r *remoteKeys) refresh(ctx context.Context) {
	keys, err := r.fetch(ctx)
	if r.tried = time.Now(); err != nil {
		r.log.Error("cannot fetch the keys at auth.jwt.jwks_url", "error", err)
		return
	}
	r.last.Store(&fetchedKeys{keys, r.tried})
}

func (r *remoteKeys) fetch(ctx context.Context) ([]key, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url, nil)
	if err != nil {
		return nil, err
	}
	status, body, err := call(r.web, request, maxKeySetSize)
	if err != nil {
		return nil, err
	}
	if status != http.StatusOK {
		return nil, fmt.Errorf("status %d; it must answer 200, without a redirect", status)
	}
	return parseKeySet(body)
}
