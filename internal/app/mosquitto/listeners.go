package mosquitto

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// A port is a listener on its way over.
type port struct {
	*section
	config.Listener
	guard     guard
	obstacles []obstacle
}

func (p *port) refuse(l line, why string) { p.obstacles = append(p.obstacles, obstacle{l, why}) }

func (p *port) String() string { return "listener " + p.Address }

func (im *importer) carryListeners() {
	var ports []*port
	for _, s := range im.openListeners() {
		p := im.newPort(s)
		if i := slices.IndexFunc(ports, func(other *port) bool { return other.Address == p.Address }); i >= 0 {
			p.refuse(s.head, "another listener has that address")
		}
		if !im.leaveOut(p.String(), p.obstacles) {
			ports = append(ports, p)
		}
	}
	// What guards every listener is reported once, not once for each.
	if obstacles := im.globalObstacles(); im.leaveOut("every listener", obstacles) {
		im.leftOut += len(ports) - 1
		ports = nil
	}
	ports = im.carryGuard(ports)
	if len(ports) == 0 {
		im.settings.Auth.AllowAnonymous = new(false)
		im.remarks = append(im.remarks, "No listener was carried over. Holdfast needs one, so it listens on 127.0.0.1:1883 and admits nobody.")
		return
	}
	im.settings.Listeners = nil
	for _, p := range ports {
		im.settings.Listeners = append(im.settings.Listeners, p.Listener)
		im.noteDropped(p.section)
		im.noteUnusedTLS(p)
	}
	if slices.ContainsFunc(ports, (*port).WebSocket) {
		im.remarks = append(im.remarks, "A web page that connects with no password must be named in its listener's allowed_origins.")
	}
	im.carryListenerLimits(ports)
	im.placeAdmin(ports)
}

// openListeners returns those that Mosquitto opens.
func (im *importer) openListeners() []*section {
	s := im.fallback
	opener := slices.IndexFunc(s.lines, func(l line) bool { o := lookup(l.name); return o.opens && l.value != o.idle })
	switch s.head = cmp.Or(s.get("port"), s.get("bind_address")); {
	case s.head.given():
	case len(im.listeners) == 0:
		im.remarks = append(im.remarks, "No listener is named, so only this machine can connect, as in Mosquitto 2, but not at ::1.")
	case opener >= 0:
		s.head = s.lines[opener]
		im.note(s.head, "no listener line is above it in its file, so it is for the default listener, on port 1883 of every address")
	default:
		for _, l := range s.lines {
			im.note(l, "no listener line is above it in its file, so it has no effect in Mosquitto either")
		}
		return im.listeners
	}
	return append(slices.Clone(im.listeners), s)
}

// localOnly reports whether no line names a listener.
func (im *importer) localOnly() bool { return len(im.listeners) == 0 && !im.fallback.head.given() }

func (im *importer) newPort(s *section) *port {
	p := &port{section: s, guard: im.guardOf(s), obstacles: s.restrictions()}
	number, host, _ := strings.Cut(s.head.value, " ")
	if s == im.fallback {
		number, host = cmp.Or(s.get("port").value, "1883"), s.get("bind_address").value
	}
	if im.localOnly() {
		host = "127.0.0.1"
	}
	p.bind(host, number)
	p.Protocol = config.ProtocolTCP
	if s.get("protocol").value == "websockets" {
		p.Protocol = config.ProtocolWS
	}
	p.secure()
	return p
}

var hostName = regexp.MustCompile(`^[\w.-]{1,253}$`)

func isHost(host string) bool {
	ip, err := netip.ParseAddr(host)
	return hostName.MatchString(host) || err == nil && (ip.Zone() == "" || hostName.MatchString(ip.Zone()))
}

func (p *port) bind(host, number string) {
	domain := p.get("socket_domain")
	if host == "" {
		host = map[string]string{"ipv4": "0.0.0.0", "ipv6": "::"}[domain.value]
	}
	p.Address = net.JoinHostPort(host, number)
	switch ip, err := netip.ParseAddr(host); {
	case number == "0":
		p.Address = host
		p.refuse(p.head, "Holdfast has no Unix sockets, and a port would be open to more users")
	case host != "" && !isHost(host):
		p.refuse(p.head, "that is not an address or a host name; write an IPv6 address without brackets")
	case domain.given() && (err != nil || ip.Is4() != (domain.value == "ipv4")):
		p.refuse(domain, "Holdfast chooses the family by the address; give the listener one of that family")
	}
}

// secure carries over TLS. Mosquitto serves plain text unless it has both a
// certificate and a key, but whoever wrote part of that did not mean it to.
func (p *port) secure() {
	cert, key, required := p.get("certfile"), p.get("keyfile"), p.get("require_certificate")
	switch {
	case p.get("psk_hint").given(), !cert.given() && !key.given() && !required.isTrue():
		return
	case !cert.given() || !key.given():
		p.refuse(cmp.Or(cert, key, required), "TLS needs both certfile and keyfile; add what is missing")
		return
	}
	if p.Protocol = config.ProtocolTLS; p.get("protocol").value == "websockets" {
		p.Protocol = config.ProtocolWSS
	}
	p.CertFile, p.KeyFile = cert.value, key.value
	if p.get("tls_version").value == "tlsv1.3" {
		p.MinTLSVersion = "1.3"
	}

	identity, naming := config.IdentityNone, line{}
	if l := p.get("use_identity_as_username"); l.isTrue() {
		identity, naming = config.IdentityFirstCommonName, l
	} else if l := p.get("use_subject_as_username"); l.isTrue() {
		identity, naming = config.IdentityOpenSSLSubject, l
	}
	switch ca := p.get("cafile"); {
	case !required.isTrue() && naming.given():
		p.refuse(naming, "without require_certificate true, Mosquitto admits nobody here; add that")
	case !required.isTrue():
	case !ca.given():
		p.refuse(cmp.Or(p.get("capath"), required), "Holdfast needs the clients' authorities in one file; join them, and name it with cafile")
	default:
		p.RequireClientCert, p.CAFile, p.CRLFile, p.CertIdentity = true, ca.value, p.get("crlfile").value, identity
	}
}

func (im *importer) noteUnusedTLS(p *port) {
	for _, l := range p.lines {
		switch l.name {
		case "cafile", "capath", "crlfile":
			if !p.RequireClientCert {
				im.note(l, "not needed: without require_certificate true, no client's certificate is checked")
			} else if l.name == "capath" {
				im.note(l, "only the authorities in cafile are trusted; add these to it")
			}
		case "tls_version", "use_identity_as_username", "use_subject_as_username":
			if !p.TLS() && l.value != "false" {
				im.note(l, "it has no effect on a listener without certfile and keyfile")
			} else if l.value == "tlsv1.1" {
				im.note(l, "the oldest that Holdfast speaks is TLS 1.2")
			}
		}
	}
}

// carryListenerLimits gives the whole broker the strictest of its listeners' limits.
func (im *importer) carryListenerLimits(ports []*port) {
	for _, limit := range []struct {
		name, key string
		least     int
		setting   *int
	}{
		{"max_connections", "limits.max_connections", 1, &im.settings.Limits.MaxConnections},
		{"max_topic_alias", "limits.max_topic_aliases", 0, &im.settings.Limits.MaxTopicAliases},
	} {
		var lines []line
		for _, p := range ports {
			if l := p.get(limit.name); l.given() && l.int() >= limit.least {
				lines = append(lines, l)
			}
		}
		if len(lines) == 0 {
			continue
		}
		*limit.setting = slices.MinFunc(lines, func(a, b line) int { return cmp.Compare(a.int(), b.int()) }).int()
		if len(ports) > 1 {
			for _, l := range lines {
				im.note(l, "%s is one limit for all listeners, and is set to the lowest, %d; raise it if need be", limit.key, *limit.setting)
			}
		}
	}
}

// placeAdmin turns the HTTP endpoint off if a listener has its port.
func (im *importer) placeAdmin(ports []*port) {
	address := im.settings.Admin.Address
	for _, p := range ports {
		if strings.HasSuffix(p.Address, address[strings.LastIndexByte(address, ':'):]) {
			im.settings.Admin.Address = ""
			im.note(p.head, "admin.address has that port by default, and is turned off; give it another")
			return
		}
	}
	im.remarks = append(im.remarks, fmt.Sprintf("Health, metrics and the API are served on %s (admin.address).", address))
}
