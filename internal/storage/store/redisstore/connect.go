package redisstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

const (
	maxConnections = 16
	// writeBuffer lets a usual batch leave in one system call.
	writeBuffer = 128 << 10
)

// The client would write to standard error what the store logs better.
var silenceClient = sync.OnceFunc(logging.Disable)

// dialer makes clients that neither retry nor time out by themselves.
type dialer struct {
	at     config.Redis
	secure *tls.Config
	// life closes them all, which interrupts the calls that are waiting for a reply.
	life context.Context
}

// link is a client of one server.
type link struct {
	*redis.Client
	forget func() bool
}

func (l *link) close() {
	l.forget()
	l.Close()
}

func newDialer(life context.Context, at config.Redis) (dialer, error) {
	silenceClient()
	secure, err := tlsConfig(at)
	return dialer{at: at, secure: secure, life: life}, err
}

// master returns a link for the work of the store.
func (d dialer) master(address string) *link {
	return d.link(&redis.Options{Addr: address, Username: d.at.Username, Password: d.at.Password, DB: d.at.DB, PoolSize: maxConnections, WriteBufferSize: writeBuffer})
}

// server returns a link for one question at a time, to a master or a replica.
func (d dialer) server(address string) *link {
	return d.link(&redis.Options{Addr: address, Username: d.at.Username, Password: d.at.Password, DB: d.at.DB, PoolSize: 1})
}

func (d dialer) sentinel(address string) *link {
	return d.link(&redis.Options{Addr: address, Username: d.at.SentinelUsername, Password: d.at.SentinelPassword, PoolSize: 1})
}

// nowhere returns a link on which every call fails with an error.
func (d dialer) nowhere(err error) *link {
	return d.link(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, err }})
}

func (d dialer) link(opts *redis.Options) *link {
	opts.Network, opts.TLSConfig = d.at.Network, d.secure
	opts.Protocol, opts.DisableIdentity, opts.PipelinePoolSize = 2, true, -1
	opts.MaxRetries, opts.DialerRetries = -1, 1
	opts.ContextTimeoutEnabled, opts.ReadTimeout, opts.WriteTimeout = true, -1, -1
	opts.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	client := redis.NewClient(opts)
	return &link{Client: client, forget: context.AfterFunc(d.life, func() { client.Close() })}
}

func tlsConfig(at config.Redis) (*tls.Config, error) {
	if !at.TLS {
		return nil, nil
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12}
	if at.CAFile != "" {
		pem, err := textfile.ReadPEM(at.CAFile)
		if err != nil {
			return nil, fmt.Errorf("the ca_file of the Redis URI: %w", err)
		}
		if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the ca_file of the Redis URI, %q, holds no certificate: name a file in PEM form", at.CAFile)
		}
	}
	if at.CertFile != "" {
		pair, err := textfile.LoadKeyPair(at.CertFile, at.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cannot use the cert_file and key_file of the Redis URI: %w: name a certificate and its key, in PEM form", err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}

// mistakes are the errors that waiting does not mend, by what their text holds.
var mistakes = []struct{ sign, remedy string }{
	{"WRONGPASS", "check the user and password in the URI"},
	{"NOAUTH", "put the password in the URI, like redis://:password@host"},
	{"without any password configured", "take the password out of the URI"},
	{"NOPERM", remedyACL},
	{"ACL failure", remedyACL},
	{"The user executing the script", remedyACL},
	{"DB index is out of range", "choose a lower database number"},
	{"WRONGTYPE", "something else uses these keys, so choose another prefix"},
	{"CROSSSLOT", remedyCluster},
	{"MOVED", remedyCluster},
	{"CLUSTERDOWN", remedyCluster},
	{"in cluster mode", remedyCluster},
	{"Error compiling script", "use Redis 7.0 or later, or Valkey"},
	{"unknown command", "the URI must name a server that runs scripts; for a Sentinel, write redis+sentinel://"},
	{"DENIED", "give Redis a password, and put it in the URI"},
	{"x509:", "name the server as its certificate does, and its authority with ?ca_file="},
	{"tls:", "check that the port speaks TLS, and give ?cert_file= and key_file= if it asks for a client certificate"},
}

const (
	remedyACL     = "give the user the permissions that docs/redis.md lists"
	remedyCluster = "Redis Cluster is not supported, so use one server or Sentinel"
)

// remedyFor returns what to do about an error that is a mistake, or nothing.
func remedyFor(err error) string {
	for _, m := range mistakes {
		if strings.Contains(err.Error(), m.sign) {
			return m.remedy
		}
	}
	return ""
}

// describe returns an error's text on one line. A server that does not know a
// command repeats its arguments, which may be a password or a message.
func describe(err error) string {
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return strings.Join(strings.Fields(text), " ")
}

// forbidden reports whether Redis answered that it has no such command for us.
func forbidden(err error) bool {
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return false
	}
	text := err.Error()
	return strings.HasPrefix(text, "NOPERM") || strings.HasPrefix(text, "ERR") && !redis.IsMaxClientsError(err) && !strings.Contains(text, "DB index")
}
