package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/base/topic"
	"github.com/holdfast-mqtt/holdfast/internal/front/client"
)

// connectFlags are the flags that pub and sub share. Their letters and names
// are those of mosquitto_pub and mosquitto_sub.
type connectFlags struct {
	host, url          string
	port, keepAlive    int
	id, idPrefix       string
	username, password string
	persistent         bool
	sessionExpiry      string
	version            string
	qos                int
	properties         []string
	debug, quiet       bool
	transport          transportFlags

	willTopic, willPayload string
	willQoS                int
	willRetain             bool
}

func (f *connectFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVarP(&f.qos, "qos", "q", 0, "quality of service: 0, 1 or 2")
	flags.StringVarP(&f.host, "host", "h", "localhost", "the broker's `HOST`")
	flags.IntVarP(&f.port, "port", "p", 1883, "the broker's `PORT`; with TLS the default is 8883, and with WebSocket 80 or 443")
	flags.StringVarP(&f.url, "url", "L", "", "broker and topic as a `URL`: mqtt://[USER[:PASSWORD]@]HOST[:PORT]/TOPIC, or mqtts, ws or wss")
	f.transport.register(cmd)
	flags.StringVarP(&f.username, "username", "u", "", "user `NAME`")
	flags.StringVarP(&f.password, "pw", "P", "", "the user's `PASSWORD`")
	flags.StringVarP(&f.id, "id", "i", "", "client `ID` (default: a random one)")
	flags.StringVarP(&f.idPrefix, "id-prefix", "I", "", "make the client id of `PREFIX` and the process id")
	flags.BoolVarP(&f.persistent, "disable-clean-session", "c", false, "resume the session of -i, and keep it afterwards")
	flags.StringVarP(&f.sessionExpiry, "session-expiry-interval", "x", "", "`SECONDS` that the session outlives the connection, -1 for ever (MQTT 5)")
	flags.IntVarP(&f.keepAlive, "keepalive", "k", 60, "`SECONDS` between pings, 0 for none")
	flags.StringVarP(&f.version, "protocol-version", "V", "", "MQTT `VERSION`: 5, 311 or 31 (default: 311, or 5 if a flag needs it)")
	flags.StringArrayVarP(&f.properties, propertyFlag, "D", nil, "set an MQTT 5 property: `PACKET NAME VALUE`, or PACKET user-property KEY VALUE")
	flags.StringVar(&f.willTopic, "will-topic", "", "`TOPIC` of the message that the broker sends if this client vanishes")
	flags.StringVar(&f.willPayload, "will-payload", "", "`TEXT` of the will")
	flags.IntVar(&f.willQoS, "will-qos", 0, "quality of service of the will")
	flags.BoolVar(&f.willRetain, "will-retain", false, "retain the will")
	flags.BoolVarP(&f.debug, "debug", "d", false, "describe every packet on standard error")
	flags.BoolVar(&f.quiet, "quiet", false, "print no errors, except those of usage")
	flags.Bool("nodelay", false, "accepted for mosquitto's sake; Nagle's algorithm is always off")
	must(flags.MarkHidden("nodelay"))
	flags.Bool("help", false, "help for "+cmd.Name()) // or cobra would claim -h
	flags.SortFlags = false

	completeFlag(cmd, "qos", "0", "1", "2")
	completeFlag(cmd, "will-qos", "0", "1", "2")
	completeFlag(cmd, "protocol-version", "5", "311", "31")
	completeProperties(cmd)
}

// A connectPlan is what the shared flags come to.
type connectPlan struct {
	client.Options
	qos      byte
	urlTopic string
	props    map[string]packet.Props // by packet, as -D names them
}

// plan checks the flags. Its errors are all errors of usage.
func (f *connectFlags) plan(cmd *cobra.Command) (p connectPlan, err error) {
	given := cmd.Flags().Changed
	p.Endpoint = f.transport.endpoint(f.port)
	if given("url") {
		if p.urlTopic, err = applyURL(cmd, f.url, &p.Endpoint); err != nil {
			return p, err
		}
	}
	if !given("port") {
		f.port = p.DefaultPort()
	}
	if p.props, err = parseProperties(cmd.Name(), f.properties); err != nil {
		return p, err
	}
	version, err := f.protocolVersion(cmd)
	if err != nil {
		return p, err
	}
	if err := cmp.Or(
		checkRange("-p", f.port, 1, math.MaxUint16),
		checkRange("-q", f.qos, 0, 2),
		checkRange("-k", f.keepAlive, 0, math.MaxUint16),
		checkText("-i", f.id), checkText("-I", f.idPrefix+strconv.Itoa(os.Getpid())),
		checkText("-u", f.username), checkLength("-P", f.password),
	); err != nil {
		return p, err
	}
	switch {
	case given("id") && given("id-prefix"):
		return p, errors.New("-i and -I both set the client id; keep one")
	case f.persistent && f.id == "":
		return p, errors.New("-c needs a client id to find the session by; add -i ID")
	case given("pw") && !given("username") && version != packet.V5:
		return p, errors.New("-P needs a user name before MQTT 5; add -u NAME")
	}

	p.qos = byte(f.qos)
	p.Address = net.JoinHostPort(strings.Trim(f.host, "[]"), strconv.Itoa(f.port))
	p.DisconnectProps = p.props["disconnect"]
	p.Connect = packet.Connect{Version: version, CleanStart: !f.persistent, KeepAlive: uint16(f.keepAlive), ClientID: f.id}
	switch {
	case given("id-prefix"):
		p.Connect.ClientID = f.idPrefix + strconv.Itoa(os.Getpid())
	case !given("id"):
		// 23 letters and digits, which every broker must accept [MQTT-3.1.3-5].
		p.Connect.ClientID = "holdfast" + rand.Text()[:15]
	}
	if given("username") {
		p.Connect.Username = []byte(f.username)
	}
	if given("pw") {
		p.Connect.Password = []byte(f.password)
	}
	if f.debug {
		trace := log.New(cmd.ErrOrStderr(), "", 0) // for its lock
		p.Trace = func(line string) { trace.Print(line) }
	}
	if p.Connect.Props, err = f.addSessionExpiry(p.props["connect"]); err != nil {
		return p, err
	}
	if p.Connect.Will, err = f.will(cmd, p.props["will"]); err != nil {
		return p, err
	}
	p.TLSConfig, err = f.transport.config(p.Endpoint)
	return p, err
}

func (f *connectFlags) protocolVersion(cmd *cobra.Command) (packet.Version, error) {
	var needs5 string
	for _, name := range []string{propertyFlag, "session-expiry-interval", "retain-as-published"} {
		if cmd.Flags().Changed(name) {
			needs5 = name
		}
	}
	var version packet.Version
	switch strings.ReplaceAll(strings.TrimPrefix(f.version, "mqttv"), ".", "") {
	case "":
		if version = packet.V311; needs5 != "" {
			version = packet.V5
		}
	case "5", "50":
		version = packet.V5
	case "311":
		version = packet.V311
	case "31":
		version = packet.V31
	default:
		return 0, fmt.Errorf("-V %q is not an MQTT version; use 5, 311 or 31", f.version)
	}
	if needs5 != "" && version != packet.V5 {
		return 0, fmt.Errorf("--%s needs MQTT 5; use -V 5", needs5)
	}
	return version, nil
}

func (f *connectFlags) addSessionExpiry(props packet.Props) (packet.Props, error) {
	const never = math.MaxUint32
	_, set := props.Find(packet.SessionExpiry)
	switch {
	case f.sessionExpiry == "" && (set || !f.persistent):
		return props, nil
	case set:
		return nil, errors.New("-x and -D both set the session expiry interval; keep one")
	case f.sessionExpiry == "", f.sessionExpiry == "-1", f.sessionExpiry == "∞":
		return props.AddInt(packet.SessionExpiry, never), nil
	}
	seconds, err := strconv.ParseUint(f.sessionExpiry, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("-x %q is not a number of seconds; use 0 to %d, or -1 for ever", f.sessionExpiry, uint32(never-1))
	}
	return props.AddInt(packet.SessionExpiry, uint32(seconds)), nil
}

func (f *connectFlags) will(cmd *cobra.Command, props packet.Props) (*packet.Will, error) {
	if given := cmd.Flags().Changed; !given("will-topic") {
		if given("will-payload") || given("will-qos") || f.willRetain || props != nil {
			return nil, errors.New("a will needs a topic; add --will-topic TOPIC")
		}
		return nil, nil
	}
	will := &packet.Will{
		Topic: []byte(f.willTopic), Payload: []byte(f.willPayload),
		QoS: byte(f.willQoS), Retain: f.willRetain, Props: props,
	}
	return will, cmp.Or(
		checkTopicName("--will-topic", f.willTopic),
		checkLength("--will-payload", f.willPayload),
		checkRange("--will-qos", f.willQoS, 0, 2),
	)
}

// applyURL sets the flags and the transport that a URL stands for, and returns its
// topic. To net/url a # would start a fragment, so nothing here is escaped or decoded.
// Errors leave the URL out, as it may hold a password.
func applyURL(cmd *cobra.Command, url string, e *client.Endpoint) (name string, err error) {
	scheme, rest, _ := strings.Cut(url, "://")
	e.TLS, e.WebSocket = strings.HasSuffix(scheme, "s") && scheme != "ws", strings.HasPrefix(scheme, "ws")
	if scheme != e.Scheme() {
		return "", errors.New("-L has an unknown scheme; write mqtt://[USER[:PASSWORD]@]HOST[:PORT]/TOPIC, or mqtts, ws or wss")
	}
	host, name, _ := strings.Cut(rest, "/")
	parts := map[string]string{}
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		user, password, hasPassword := strings.Cut(host[:at], ":")
		host, parts["username"] = host[at+1:], user
		if hasPassword {
			parts["pw"] = password
		}
	}
	if h, port, err := net.SplitHostPort(host); err == nil {
		host, parts["port"] = h, port
	}
	parts["host"] = host
	for _, flag := range []string{"host", "port", "username", "pw"} {
		value, ok := parts[flag]
		switch {
		case !ok:
		case cmd.Flags().Changed(flag):
			return "", fmt.Errorf("-L and --%s give the same thing; keep one", flag)
		case host == "" || cmd.Flags().Set(flag, value) != nil:
			return "", fmt.Errorf("-L has a bad %s; write mqtt://[USER[:PASSWORD]@]HOST[:PORT]/TOPIC", flag)
		}
	}
	return name, nil
}

func checkRange(flag string, n, low, high int) error {
	if n < low || n > high {
		return fmt.Errorf("%s %d is out of range; use %d to %d", flag, n, low, high)
	}
	return nil
}

func checkLength(flag, s string) error {
	if len(s) > math.MaxUint16 {
		return fmt.Errorf("%s has %d bytes; MQTT allows at most %d", flag, len(s), math.MaxUint16)
	}
	return nil
}

// checkText checks a string that goes on the wire [MQTT-1.5.4-1]. An argument
// cannot hold the other forbidden thing, a zero byte.
func checkText(flag, s string) error {
	if !utf8.ValidString(s) {
		return fmt.Errorf("%s is not UTF-8, which MQTT requires; check the terminal's encoding", flag)
	}
	return checkLength(flag, s)
}

func checkTopicName(flag, name string) error {
	if err := topic.CheckName([]byte(name), math.MaxInt); err != nil {
		return fmt.Errorf("%s %q: %w; name one topic, like sensors/hall", flag, name, err)
	}
	return checkText(flag, name)
}
