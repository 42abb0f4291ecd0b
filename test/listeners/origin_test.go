package listeners

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/coder/websocket"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/auth"
	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func TestAForeignPageNeedsASecretOfItsOwn(t *testing.T) {
	p := newPKI(t)
	hash, err := auth.HashPBKDF2([]byte("sesame"), 1)
	rig.Must(t, err)
	passwords := filepath.Join(t.TempDir(), "passwords")
	rig.Must(t, os.WriteFile(passwords, []byte("alice:"+hash+"\n"), 0o600))
	mutual := p.listener("wss") + fmt.Sprintf(", require_client_cert: true, ca_file: %q", p.File)
	const plain, named, unnamed, listing = 0, 1, 2, 3
	listeners := []string{"protocol: ws", mutual, mutual + ", cert_identity: none", "protocol: ws, allowed_origins: ['https://app.example']"}
	open := rig.ServeSite(t, listeners)
	mixed := rig.ServeSite(t, listeners, "auth.password_file="+passwords, "auth.allow_anonymous=true")
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: p.showing(p.Issue("visitor"))}}

	const foreign, forbidden, refused, admitted = "https://other.example", "403", "refused", "admitted"
	for name, c := range map[string]struct {
		site                   *rig.Site
		listener               int
		origin, user, password string
		want                   string
	}{
		"anonymous":                   {site: open, listener: plain, origin: foreign, want: forbidden},
		"a password that is not read": {site: open, listener: plain, origin: foreign, user: "alice", password: "sesame", want: forbidden},
		"a certificate alone":         {site: open, listener: unnamed, origin: foreign, want: forbidden},
		"Paho":                        {site: open, listener: plain, origin: "http://" + open.Address, want: admitted},
		"a page that is allowed":      {site: open, listener: listing, origin: "https://app.example", want: admitted},
		"anonymous beside logins":     {site: mixed, listener: plain, origin: foreign, want: refused},
		"a password and no user":      {site: mixed, listener: plain, origin: foreign, password: "any", want: refused},
		"a login":                     {site: mixed, listener: plain, origin: foreign, user: "alice", password: "sesame", want: admitted},
		"a certificate's name":        {site: mixed, listener: named, origin: foreign, user: "alice", password: "wrong", want: forbidden},
		"a certificate and a login":   {site: mixed, listener: unnamed, origin: foreign, user: "alice", password: "sesame", want: admitted},
		"a login that is not listed":  {site: mixed, listener: listing, origin: foreign, user: "alice", password: "sesame", want: forbidden},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		//nolint:bodyclose // the body is the WebSocket, or closed already
		ws, response, err := websocket.Dial(ctx, c.site.Endpoints[c.listener].String(), &websocket.DialOptions{
			HTTPClient: web, Subprotocols: []string{"mqtt"}, HTTPHeader: http.Header{"Origin": {c.origin}},
		})
		if response == nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := fmt.Sprint(response.StatusCode)
		if err == nil {
			got = admitted
			hello := rig.Clean("")
			if c.user != "" {
				hello.Username = []byte(c.user)
			}
			if c.password != "" {
				hello.Password = []byte(c.password)
			}
			client := rig.Over(t, websocket.NetConn(ctx, ws, websocket.MessageBinary))
			client.Send(hello)
			if rig.Expect[*packet.Connack](client).Code.Failed() {
				got = refused
			}
		}
		if got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
	open.AwaitLog(`handshake failed.*other\.example.*allowed_origins`)
	mixed.AwaitLog(`connection refused.*other\.example.*allowed_origins`)
}
