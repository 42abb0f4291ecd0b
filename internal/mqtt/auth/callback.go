package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

const maxAnswer = 64 << 10

// byCallback has the hook or the web service decide.
func (g *Gate) byCallback(ctx context.Context, p *policy, l *Login) (*Grant, error) {
	hook := p.settings.Hook
	if hook == nil && !utf8.Valid(l.Password) { // JSON would make different passwords alike
		return nil, ErrBadCredentials
	}
	if err := g.callers.enter(ctx, hostOf(l.Peer.Remote)); err != nil {
		return nil, err
	}
	defer g.callers.leave()
	service := p.settings.HTTP
	var allowed bool
	var err error
	if hook != nil {
		allowed, err = hook(ctx, l.ClientID, l.User, l.Password, l.Peer.Remote)
	} else {
		allowed, err = ask(ctx, g.web, service, l)
	}
	if err != nil {
		if !errors.Is(err, context.Canceled) { // by a stop
			g.log.Error("the login callback failed, so the client is refused", "error", err)
		}
		return nil, fmt.Errorf("%w: the service that checks them has failed", ErrUnavailable)
	}
	if !allowed {
		return nil, ErrBadCredentials
	}
	user := l.User
	return l.proved(user, func(next *policy) error {
		if _, listed := next.passwords.lookup(user); listed || next.settings.HTTP.URL != service.URL {
			return fmt.Errorf("%w: the service that admitted the user no longer decides", ErrNotAuthorized)
		}
		return nil
	}), nil
}

// ask takes only a plain yes for one. A bare 200 is what a wrong URL often gives.
func ask(ctx context.Context, web *http.Client, service config.Callback, l *Login) (allowed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, service.Timeout)
	defer cancel()
	question, err := json.Marshal(map[string]string{
		"client_id": l.ClientID, "username": l.User, "password": string(l.Password), "address": l.Peer.Remote,
	})
	if err != nil {
		return false, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, service.URL, bytes.NewReader(question))
	if err != nil {
		return false, errors.New("auth.http.url is not a web address")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header["Idempotency-Key"] = nil // not sent; lets net/http retry on a connection that had gone stale
	if service.Token != "" {
		request.Header.Set("Authorization", "Bearer "+service.Token)
	}
	status, body, err := call(web, request, maxAnswer)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return false, errors.New("no answer in time; see auth.http.timeout and limits.connect_timeout")
	case err != nil:
		return false, err
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return false, nil
	case status != http.StatusOK:
		return false, fmt.Errorf("status %d; it must answer 200, 401 or 403", status)
	}
	var answer struct{ Result string }
	if json.Unmarshal(body, &answer) != nil || answer.Result != "allow" && answer.Result != "deny" {
		return false, errors.New(`status 200 without a result; it must answer {"result": "allow"} or {"result": "deny"}`)
	}
	return answer.Result == "allow", nil
}
