package bridge

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

// Plan is a bridge's settings, and what the files that they name held.
type Plan struct {
	config.Bridge
	endpoint    client.Endpoint
	credentials *credentials
}

type credentials struct {
	password []byte // nil if there is none
	tls      *tls.Config
}

// Prepare reads the files of some valid settings.
func Prepare(settings []config.Bridge) ([]Plan, error) {
	plans := make([]Plan, len(settings))
	for i, b := range settings {
		var err error
		if plans[i], err = prepare(b); err != nil {
			return nil, fmt.Errorf("bridge %s: %w", b.Name, err)
		}
	}
	return plans, nil
}

func prepare(b config.Bridge) (p Plan, err error) {
	p = Plan{Bridge: b, credentials: new(credentials)}
	if p.endpoint, err = client.ParseEndpoint(b.URL); err != nil {
		return p, err
	}
	if b.Password != "" {
		p.credentials.password = []byte(b.Password)
	}
	if b.PasswordFile != "" {
		if p.credentials.password, err = readPassword(b.PasswordFile); err != nil {
			return p, fmt.Errorf("password_file: %w", err)
		}
	}
	if b.UsesTLS() {
		files := client.TLSOptions{CAFile: b.CAFile, CertFile: b.CertFile, KeyFile: b.KeyFile, ServerName: b.ServerName, ALPN: b.ALPN}
		p.credentials.tls, err = files.Config()
	}
	return p, err
}

func readPassword(path string) ([]byte, error) {
	text, err := textfile.ReadFile(path, math.MaxUint16)
	if err != nil && !errors.Is(err, textfile.ErrTooLarge) {
		return nil, err
	}
	password := strings.TrimRight(text, "\r\n")
	if password == "" {
		return nil, fmt.Errorf("%s is empty or over 65535 bytes; put only the password in it", path)
	}
	return []byte(password), nil
}
