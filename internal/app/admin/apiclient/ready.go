package apiclient

import (
	"context"
	"io"
	"net/http"
	"strings"
)

// UnreadyError is the reason why a broker accepts no clients.
type UnreadyError string

func (e UnreadyError) Error() string { return string(e) }

// Ready asks /readyz, without the token, and returns the reason if the answer is no.
func (c *Client) Ready(ctx context.Context) error {
	u := c.base
	u.Path = "/readyz"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return err
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return c.unanswered(ctx, request.Method, err)
	}
	defer response.Body.Close()
	reason, err := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	switch {
	case response.StatusCode == http.StatusOK:
		return nil
	case response.StatusCode == http.StatusServiceUnavailable && err == nil:
		return UnreadyError(strings.TrimSpace(string(reason)))
	}
	return c.stranger(response.Status)
}
