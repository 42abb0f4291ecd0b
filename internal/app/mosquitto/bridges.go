package mosquitto

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func (im *importer) carryBridges() {
	for _, s := range im.bridges {
		notes := len(im.notes)
		b, obstacles := im.newBridge(s)
		if len(obstacles) == 0 {
			trial := config.Default()
			trial.Bridges = []config.Bridge{b}
			if err := trial.Validate(); err != nil {
				obstacles = []obstacle{{s.head, strings.TrimPrefix(strings.TrimPrefix(err.Error(), "bridges[0]"), ".")}}
			}
		}
		if slices.ContainsFunc(im.settings.Bridges, func(other config.Bridge) bool {
			return other.Name == b.Name || other.URL == b.URL && other.ClientID == b.ClientID && b.ClientID != ""
		}) {
			obstacles = append(obstacles, obstacle{s.head, "another bridge has that name, or the same address and client id; give each its own"})
		}
		if len(obstacles) > 0 {
			im.notes = im.notes[:notes] // its details no longer matter
			im.leaveOut("bridge "+b.Name, obstacles)
			continue
		}
		im.noteDropped(s)
		im.settings.Bridges = append(im.settings.Bridges, b)
	}
	if len(im.settings.Bridges) > 0 && !im.settings.Queues.KeepQoS0 {
		im.remarks = append(im.remarks, "While a bridge is down, QoS 0 topics and messages are buffered only with keep_qos0 (queues.keep_qos0, or a policy for $bridge/NAME).")
	}
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

func (im *importer) newBridge(s *section) (config.Bridge, []obstacle) {
	b := config.DefaultBridge()
	if b.Name = notInName.ReplaceAllString(s.head.value, "-"); b.Name != s.head.value {
		im.note(s.head, "a name has only letters, digits, dots, dashes and underscores, so it is now %s", b.Name)
	}
	b.ClientID, b.Username, b.Password = s.get("remote_clientid").value, s.get("remote_username").value, s.get("remote_password").value
	if b.Password != "" && b.Username == "" {
		b.Password = ""
		im.note(s.get("remote_password"), "it is not sent without remote_username, in Mosquitto either")
	}
	obstacles := append(s.restrictions(), im.secureBridge(s, &b)...)

	addresses := strings.Fields(s.get("address").value)
	remote := url.URL{Scheme: "mqtt"}
	remote.Host, _ = remoteAddress(addresses[0]) // addressValue saw no error
	if s.get("bridge_cafile").given() || s.get("bridge_capath").given() {
		remote.Scheme = "mqtts"
	}
	if b.URL = remote.String(); len(addresses) > 1 {
		im.note(s.get("address"), "a bridge has one address, so only the first is used")
	}
	im.carrySession(s, &b)

	for _, l := range s.all("topic") {
		t, _ := parseTopic(l.value) // topicValue saw no error
		b.Topics = append(b.Topics, t)
		if t.QoS == 0 && t.Direction != config.In && !im.settings.Queues.KeepQoS0 {
			im.note(l, "at QoS 0 it is buffered during an outage only with keep_qos0; set that, or qos: 1")
		}
	}
	return b, obstacles
}

func (im *importer) carrySession(s *section, b *config.Bridge) {
	version := s.get("bridge_protocol_version")
	if version.value != "mqttv50" {
		b.ProtocolVersion = config.MQTT311
	}
	if version.value == "mqttv31" {
		im.note(version, "a bridge speaks MQTT 3.1.1 or 5, and this one now speaks 3.1.1")
	}
	if l := s.get("keepalive_interval"); l.given() {
		b.KeepAlive = max(l.seconds(), 5*time.Second) // as Mosquitto raises it
	}
	if l := s.get("cleansession"); l.isTrue() {
		if b.CleanStart = true; !s.get("local_cleansession").given() {
			im.note(l, "it clears the session at the remote, but the local queue is now kept")
		}
	}
	b.TryPrivate = s.get("try_private").value != "false"
	b.Retain = s.get("bridge_outgoing_retain").value != "false"
	if l := s.get("restart_timeout"); l.given() {
		b.MinBackoff, b.MaxBackoff, _ = parseBackoff(l.value) // backoffValue saw no error
	}
	if l := s.get("bridge_max_packet_size"); l.int() > 0 {
		b.MaxPacketSize = im.packetSize(l)
	}
}

// systemAuthorities are the directories whose authorities Go trusts by default.
var systemAuthorities = []string{"/etc/ssl/certs", "/etc/pki/tls/certs"}

// secureBridge carries over TLS, which Mosquitto uses if it is given authorities.
func (im *importer) secureBridge(s *section, b *config.Bridge) (obstacles []obstacle) {
	file, dir := s.get("bridge_cafile"), s.get("bridge_capath")
	cert, key, alpn, version := s.get("bridge_certfile"), s.get("bridge_keyfile"), s.get("bridge_alpn"), s.get("bridge_tls_version")
	switch {
	case file.given() && dir.given():
		im.note(dir, "only the authorities in bridge_cafile are trusted; add these to it")
	case file.given(), slices.Contains(systemAuthorities, path.Clean(dir.value)):
	case dir.given():
		obstacles = append(obstacles, obstacle{dir, "Holdfast needs the authorities in one file; join them, and name it with bridge_cafile"})
	default:
		if l := cmp.Or(cert, key); l.given() {
			return []obstacle{{l, "without bridge_cafile, Mosquitto connects in plain text; add that"}}
		}
		for _, l := range []line{alpn, version} {
			if l.given() {
				im.note(l, "it has no effect without bridge_cafile: the bridge does not use TLS")
			}
		}
		return nil
	}
	b.CAFile, b.CertFile, b.KeyFile = file.value, cert.value, key.value
	if alpn.given() {
		b.ALPN = []string{alpn.value}
	}
	switch version.value {
	case "tlsv1.1":
		im.note(version, "the oldest that Holdfast speaks is TLS 1.2")
	case "tlsv1.3":
		obstacles = append(obstacles, obstacle{version, "a bridge prefers TLS 1.3 but cannot refuse 1.2; remove the line to accept that"})
	}
	return obstacles
}

func addressValue(value string) (string, error) {
	all := words(value)
	for _, address := range all {
		if _, err := remoteAddress(address); err != nil {
			return "", err
		}
	}
	return textValue(strings.Join(all, " "))
}

// remoteAddress reads host[:port]. An IPv6 host has no brackets, and needs the port.
func remoteAddress(address string) (string, error) {
	host, port := address, "1883"
	if i := strings.LastIndexByte(address, ':'); i >= 0 {
		host, port = address[:i], address[i+1:]
	}
	host = strings.TrimSuffix(strings.TrimPrefix(host, "["), "]")
	port, err := portValue(port)
	if err != nil || !isHost(host) {
		return "", errors.New("write host or host:port, with no scheme, and an IPv6 address always with its port")
	}
	return net.JoinHostPort(host, port), nil
}

func backoffValue(value string) (string, error) {
	_, _, err := parseBackoff(value)
	return value, err
}

// parseBackoff reads a fixed wait, or the shortest and the longest.
func parseBackoff(value string) (low, high time.Duration, _ error) {
	var waits []time.Duration
	for _, word := range words(value) {
		n, err := between(0, math.MaxInt32)(word)
		if err != nil {
			return 0, 0, err
		}
		waits = append(waits, max(line{value: n}.seconds(), time.Second))
	}
	if len(waits) == 0 || len(waits) > 2 || !slices.IsSorted(waits) {
		return 0, 0, errors.New("write the seconds to wait, or the fewest and then the most")
	}
	return waits[0], waits[len(waits)-1], nil
}

func topicValue(value string) (string, error) {
	_, err := parseTopic(value)
	return value, err
}

// parseTopic reads PATTERN [DIRECTION [QOS [LOCAL_PREFIX [REMOTE_PREFIX]]]], in which
// "" is an empty word. Only the pattern may start with #.
func parseTopic(value string) (config.BridgeTopic, error) {
	const form = `write PATTERN [out|in|both [QOS [LOCAL_PREFIX REMOTE_PREFIX]]], with "" for an empty word`
	t := config.BridgeTopic{Direction: config.Out}
	all := strings.Fields(value)
	if len(all) == 0 {
		return t, errNoValue
	}
	all = append(all[:1], words(strings.Join(all[1:], " "))...)
	if len(all) > 5 {
		return t, fmt.Errorf("too many words; %s", form)
	}
	fields := []string{"", t.Direction, "0", "", ""}
	for i, word := range all {
		if word == `""` {
			word = ""
		} else if strings.HasPrefix(word, `"`) {
			return t, errors.New("quotes are part of the topic in Mosquitto 2.0; remove them")
		}
		fields[i] = word
	}
	t.Filter, t.Direction, t.LocalPrefix, t.RemotePrefix = fields[0], strings.ToLower(fields[1]), fields[3], fields[4]
	if !slices.Contains([]string{config.Out, config.In, config.Both}, t.Direction) {
		return t, fmt.Errorf("unknown direction; %s", form)
	}
	if !slices.Contains([]string{"0", "1", "2"}, fields[2]) {
		return t, fmt.Errorf("the QoS is not 0, 1 or 2; %s", form)
	}
	t.QoS, _ = strconv.Atoi(fields[2])
	return t, nil
}
