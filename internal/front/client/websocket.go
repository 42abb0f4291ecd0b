package client

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/coder/websocket"
)

func (e Endpoint) upgrade(ctx context.Context, conn net.Conn) (net.Conn, error) {
	dialled := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	host := strings.TrimSuffix(e.Address, ":"+strconv.Itoa(e.DefaultPort()))
	//nolint:bodyclose // the body is the WebSocket, or closed already
	ws, _, err := websocket.Dial(ctx, e.Scheme()+"://"+host+cmp.Or(e.Path, "/mqtt"), &websocket.DialOptions{
		Subprotocols: []string{"mqtt"}, // [MQTT-6.0.0-3]
		HTTPClient: &http.Client{
			Transport:     &http.Transport{DialContext: dialled, DialTLSContext: dialled, MaxResponseHeaderBytes: 64 << 10},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	})
	if err != nil {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err // without the query
		}
		return nil, &HandshakeError{"WebSocket", "check the scheme, port and path, and see the broker's log", plain(err)}
	}
	return wsConn{conn, websocket.NetConn(context.Background(), ws, websocket.MessageBinary), ws}, nil
}

// wsConn has the deadlines and addresses of the stream under its messages.
type wsConn struct {
	net.Conn
	messages net.Conn
	ws       *websocket.Conn
}

func (c wsConn) Read(p []byte) (int, error) {
	n, err := c.messages.Read(p)
	if n > 0 {
		err = nil // the next call fails too
	}
	return n, err
}

func (c wsConn) Write(p []byte) (int, error) { return c.messages.Write(p) }
func (c wsConn) Close() error                { return c.ws.CloseNow() }
