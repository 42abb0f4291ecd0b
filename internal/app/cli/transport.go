package cli

import (
	"crypto/tls"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

// transportFlags say what pub, sub and bench speak under MQTT. Their names are
// those of Mosquitto's clients.
type transportFlags struct {
	files          client.TLSOptions
	tls, webSocket bool
	path           string
}

func (f *transportFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.tls, "tls-use-os-certs", false, "use TLS, trusting the system's authorities")
	flags.StringVar(&f.files.CAFile, "cafile", "", "use TLS, trusting the authorities in `FILE`")
	flags.StringVar(&f.files.CertFile, "cert", "", "show the client certificate in `FILE`")
	flags.StringVar(&f.files.KeyFile, "key", "", "the `FILE` with that certificate's key")
	flags.BoolVar(&f.files.Insecure, "insecure", false, "accept a trusted certificate that names another host")
	flags.StringSliceVar(&f.files.ALPN, "tls-alpn", nil, "ask for this `PROTOCOL` in the TLS handshake")
	flags.BoolVar(&f.webSocket, "ws", false, "connect by WebSocket")
	flags.StringVar(&f.path, "ws-path", "", "connect by WebSocket, at this `PATH` (default /mqtt)")
}

// endpoint returns what the flags ask for, without an address. As in Mosquitto,
// port 8883 means TLS.
func (f *transportFlags) endpoint(port int) client.Endpoint {
	o := f.files
	e := client.Endpoint{WebSocket: f.webSocket || f.path != "", Path: f.path}
	e.TLS = f.tls || o.CAFile+o.CertFile+o.KeyFile != "" || o.Insecure || o.ALPN != nil || port == 8883
	if e.Path != "" && e.Path[0] != '/' {
		e.Path = "/" + e.Path
	}
	return e
}

// config checks the flags against the endpoints of URLs, and reads their files.
func (f *transportFlags) config(endpoints ...client.Endpoint) (*tls.Config, error) {
	asked := f.endpoint(0)
	for _, e := range endpoints {
		if asked.TLS && !e.TLS || asked.WebSocket && !e.WebSocket {
			return nil, fmt.Errorf("the flags ask for %s, but the URL for %s; change one", asked.Scheme(), e.Scheme())
		}
	}
	return f.files.Config()
}
