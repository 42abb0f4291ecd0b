package auth

import (
	"fmt"
	"log/slog"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// A policy is the auth settings, and the files that they name as they were when
// read. What is not configured is nil.
type policy struct {
	settings   config.Auth
	passwords  *passwords
	acl        *acl
	keys       []key
	remoteKeys *remoteKeys
	// certified is whether certificates name some users, whom others must not pose as.
	certified bool
}

// Check reports what would keep a gate from opening. It uses no network.
func Check(settings config.Auth) error {
	_, err := loadPolicy(settings)
	return err
}

func loadPolicy(settings config.Auth) (p *policy, err error) {
	p = &policy{settings: settings}
	if p.passwords, err = load("auth.password_file", settings.PasswordFile, parsePasswords); err != nil {
		return nil, err
	}
	if p.acl, err = load("auth.acl_file", settings.ACLFile, parseACL); err != nil {
		return nil, err
	}
	if p.keys, err = load("auth.jwt.jwks_file", settings.JWT.JWKSFile, parseKeyFile); err != nil {
		return nil, err
	}
	if settings.JWT.Secret != "" {
		p.keys = []key{secretKey(settings.JWT.Secret)}
	}
	return p, nil
}

func load[T any](setting, path string, parse func(path, text string) (T, error)) (parsed T, err error) {
	if path == "" {
		return parsed, nil
	}
	text, err := textfile.ReadFile(path, maxFileSize)
	if err == nil {
		parsed, err = parse(path, text)
	}
	if err != nil {
		return parsed, fmt.Errorf("%s: %w", setting, err)
	}
	return parsed, nil
}

// warn names what is valid, but more likely a mistake than meant.
func (p *policy) warn(log *slog.Logger) {
	if config.IsCleartext(p.settings.JWT.JWKSURL) {
		log.Warn("auth.jwt.jwks_url is plain HTTP, so whoever is on the way can sign tokens; use https")
	}
	if config.IsCleartext(p.settings.HTTP.URL) {
		log.Warn("auth.http.url is plain HTTP, so whoever is on the way can read passwords and admit clients; use https")
	}
	if p.passwords != nil && len(p.passwords.hashes) == 0 {
		log.Warn("the password file has no users", "file", p.settings.PasswordFile)
	}
	if a := p.acl; a != nil && len(a.anonymous.scanned)+len(a.users)+len(a.patterns.scanned) == 0 {
		log.Warn("the ACL file has no rules, so every topic is denied", "file", p.settings.ACLFile)
	}
}
