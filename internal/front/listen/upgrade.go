package listen

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"golang.org/x/net/http/httpguts"
)

// maxRequest is the longest opening request of a WebSocket, with its cookies.
const maxRequest = 16 << 10

// subprotocols are in order of preference. Clients of MQTT 3.1 ask for the second.
var subprotocols = []string{"mqtt", "mqttv3.1"}

// upgrade answers the opening request of a WebSocket, as in RFC 6455 section 4.2.
// Any path will do. A request that is well formed is refused if admit says why.
func upgrade(conn io.ReadWriter, admit func(*http.Request) error) error {
	head, err := readRequestHead(conn)
	if err != nil {
		return err
	}
	status, headers, err := answerUpgrade(head, admit)
	body := ""
	if err != nil {
		body = err.Error() + "\n"
		headers += fmt.Sprintf("Connection: close\r\nContent-Type: text/plain\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %d\r\n", len(body))
	}
	_, unsent := fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\n%s\r\n%s", status, http.StatusText(status), headers, body)
	if err != nil {
		return err
	}
	return unsent
}

// readRequestHead reads up to a blank line, or past maxRequest. Parsing waits until
// then, because headers take many times their size once they are parsed.
func readRequestHead(r io.Reader) ([]byte, error) {
	var head []byte
	for len(head) <= maxRequest {
		head = slices.Grow(head, 512)
		n, err := r.Read(head[len(head):cap(head)])
		if head = head[:len(head)+n]; n > 0 && (head[0] < 'A' || head[0] > 'Z') {
			return nil, errors.New("the client does not speak HTTP; check the scheme and port of its URL")
		}
		if bytes.Contains(head[max(0, len(head)-n-3):], []byte("\r\n\r\n")) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return head, nil
}

func answerUpgrade(head []byte, admit func(*http.Request) error) (status int, headers string, _ error) {
	if len(head) > maxRequest {
		return http.StatusRequestHeaderFieldsTooLarge, "", errors.New("the request is over 16 KiB; send fewer cookies")
	}
	rest := bufio.NewReaderSize(bytes.NewReader(head), len(head))
	request, err := http.ReadRequest(rest)
	if err != nil { // whose text may quote a secret
		return http.StatusBadRequest, "", errors.New("malformed HTTP request")
	}
	has := func(name, token string) bool {
		return httpguts.HeaderValuesContainsToken(request.Header.Values(name), token)
	}
	key := request.Header.Get("Sec-WebSocket-Key")
	nonce, err := base64.StdEncoding.DecodeString(key)
	chosen := slices.IndexFunc(subprotocols, func(name string) bool { return has("Sec-WebSocket-Protocol", name) })
	switch {
	case request.Method != http.MethodGet, !request.ProtoAtLeast(1, 1),
		!has("Connection", "upgrade"), !has("Upgrade", "websocket"), !has("Sec-WebSocket-Version", "13"):
		return http.StatusUpgradeRequired, "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n",
			errors.New("this port takes MQTT over WebSocket; connect with an MQTT client")
	case err != nil, len(nonce) != 16:
		return http.StatusBadRequest, "", errors.New("malformed Sec-WebSocket-Key")
	case rest.Buffered() > 0:
		return http.StatusBadRequest, "", errors.New("data came before the WebSocket was open")
	case chosen < 0: // [MQTT-6.0.0-3]
		return http.StatusBadRequest, "", errors.New(`the client must offer the subprotocol "mqtt"`)
	}
	if err := admit(request); err != nil {
		return http.StatusForbidden, "", err
	}
	proof := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return http.StatusSwitchingProtocols, fmt.Sprintf(
		"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\nSec-WebSocket-Protocol: %s\r\n",
		base64.StdEncoding.EncodeToString(proof[:]), subprotocols[chosen]), nil // [MQTT-6.0.0-4]
}
