// Package apiclient calls the HTTP API of a running broker.
//
// It talks to the one address that it is given, through no proxy and following
// no redirect, so the token goes nowhere else. Each error is one line with a
// remedy. A [Client] is safe for concurrent use.
package apiclient

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
)

const (
	dialTimeout = 10 * time.Second
	// readTimeout is for a page. A change or a stream takes as long as it takes.
	readTimeout = time.Minute
)

// ErrUnauthorized is the error for a token that the broker does not accept.
var ErrUnauthorized = errors.New("wrong token")

var (
	// ErrUnavailable matches the error for a request that may work later.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnreachable matches the error for a broker that takes no connection.
	ErrUnreachable = errors.New("unreachable")
)

// classified is an error that matches one of those, in words of its own.
type classified struct {
	error
	class error
}

func (c classified) Is(target error) bool { return target == c.class }

// Client is the API of one broker.
type Client struct {
	base      url.URL
	token     string
	transport *http.Transport
}

// New returns a client for host:port, or for an http or https URL with no path.
func New(address, token string) (*Client, error) {
	text := address
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" ||
		u.Port() == "" && text != address || u.Scheme+"://"+u.Host != strings.TrimSuffix(text, "/") {
		return nil, errors.New("not an address; write host:port, like 127.0.0.1:18830")
	}
	if u.Hostname() == "" { // the broker's own admin.address, which no browser would open
		u.Host = "127.0.0.1" + u.Host
	}
	return &Client{*u, token, &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: dialTimeout,
		// The broker closes idle connections, and only a GET is retried after that.
		DisableKeepAlives: true,
	}}, nil
}

// Dashboard returns a link that logs in with a code. The code is in the fragment, which
// a browser sends to no server.
func (c *Client) Dashboard(code string) string {
	u := c.base
	u.Path, u.Fragment = "/", "login="+code
	return u.String()
}

// Stream is the body of an answer. Read returns [io.EOF] only if it is whole.
type Stream struct {
	// Size is the broker's estimate of its length, or 0.
	Size int64

	ctx  context.Context
	body io.ReadCloser
}

func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case s.ctx.Err() != nil:
		return n, context.Cause(s.ctx)
	default:
		// Not wrapped: io.ErrUnexpectedEOF would pass for a short file further up.
		return n, errors.New("the broker's answer broke off (" + cause(err).Error() + "); see its log, and try again")
	}
}

// Close abandons whatever has not been read.
func (s *Stream) Close() error { return s.body.Close() }

// Open starts a GET of path, which follows /api/v1.
func (c *Client) Open(ctx context.Context, path string, query url.Values) (*Stream, error) {
	return c.send(ctx, http.MethodGet, path, query)
}

// Get decodes the answer to a GET into out.
func (c *Client) Get(ctx context.Context, path string, query url.Values, out any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout,
		fmt.Errorf("no answer from %s in %v; check the broker's log", c.base.Host, readTimeout))
	defer cancel()
	return c.call(ctx, http.MethodGet, path, query, out)
}

// Change asks for a change, and returns once it is as safe as a message.
func (c *Client) Change(ctx context.Context, method, path string, query url.Values) (change admin.Change, err error) {
	err = c.call(ctx, method, path, query, &change)
	return change, err
}

// Post decodes the answer to a POST into out.
func (c *Client) Post(ctx context.Context, path string, out any) error {
	return c.call(ctx, http.MethodPost, path, nil, out)
}

// List yields the items of a list, page after page. An error is the last thing
// that it yields.
func List[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		for query := query; ; {
			var page admin.Page[T]
			if err := c.Get(ctx, path, query, &page); err != nil {
				yield(none, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if page.Next == nil {
				return
			}
			next, err := url.Parse(*page.Next)
			if err != nil {
				yield(none, c.stranger("with a bad link"))
				return
			}
			query = next.Query()
		}
	}
}

func (c *Client) call(ctx context.Context, method, path string, query url.Values, out any) error {
	body, err := c.send(ctx, method, path, query)
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	if json.Unmarshal(text, out) != nil {
		return c.stranger("with something other than the API's JSON")
	}
	return nil
}

func (c *Client) send(ctx context.Context, method, path string, query url.Values) (*Stream, error) {
	u := c.base
	u.Path, u.RawQuery = admin.Prefix+path, query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, u.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, c.unanswered(ctx, method, err)
	}
	if response.StatusCode == http.StatusOK {
		size, _ := strconv.ParseInt(response.Header.Get(admin.SizeHeader), 10, 64)
		return &Stream{Size: size, ctx: ctx, body: response.Body}, nil
	}
	defer response.Body.Close()
	var failure admin.Failure
	switch err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&failure); {
	case err != nil && response.StatusCode == http.StatusBadRequest && c.base.Scheme == "http": // as a TLS port answers
		return nil, fmt.Errorf("%s answered %s; if it speaks HTTPS, give --admin-cert, or write https:// in --admin", c.base.Host, response.Status)
	case err != nil || failure.Code == "" || failure.Message == "":
		return nil, c.stranger(response.Status)
	case response.StatusCode == http.StatusUnauthorized:
		return nil, ErrUnauthorized
	case response.StatusCode == http.StatusServiceUnavailable:
		return nil, classified{errors.New(failure.Message), ErrUnavailable}
	default:
		return nil, errors.New(failure.Message)
	}
}

func (c *Client) unanswered(ctx context.Context, method string, err error) error {
	op, ok := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case ok && op.Op == "dial":
		return classified{fmt.Errorf("cannot reach the broker at %s: %w; start it, or give its admin.address with --admin", c.base.Host, cause(err)), ErrUnreachable}
	case untrusted:
		return fmt.Errorf("cannot trust %s: %w; give its admin.cert_file, or its authority's certificate, with --admin-cert", c.base.Host, err)
	case plain:
		return fmt.Errorf("%s does not speak HTTPS; leave out https:// and --admin-cert", c.base.Host)
	case method != http.MethodGet:
		return fmt.Errorf("no HTTP answer from %s (%w), so the change may or may not have been made; check --admin and the broker's log", c.base.Host, cause(err))
	default:
		return fmt.Errorf("no HTTP answer from %s (%w); check that --admin is the broker's admin.address, not its MQTT port", c.base.Host, cause(err))
	}
}

func (c *Client) stranger(answer string) error {
	return fmt.Errorf("%s answered %s; check that --admin is the admin.address of a Holdfast broker", c.base.Host, answer)
}

// cause strips the operation and addresses, which the line gives in its own words.
func cause(err error) error {
	if sys, ok := errors.AsType[*os.SyscallError](err); ok {
		return sys.Err
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
