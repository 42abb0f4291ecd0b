package packet

import "fmt"

// Code is an MQTT 5 reason code.
type Code byte

// The reason codes (MQTT 5.0, 2.4).
const (
	Success                     Code = 0x00
	GrantedQoS1                 Code = 0x01
	GrantedQoS2                 Code = 0x02
	DisconnectWithWill          Code = 0x04
	NoMatchingSubscribers       Code = 0x10
	NoSubscriptionExisted       Code = 0x11
	ContinueAuthentication      Code = 0x18
	Reauthenticate              Code = 0x19
	UnspecifiedError            Code = 0x80
	MalformedPacket             Code = 0x81
	ProtocolError               Code = 0x82
	ImplementationSpecificError Code = 0x83
	UnsupportedProtocolVersion  Code = 0x84
	ClientIDNotValid            Code = 0x85
	BadUsernameOrPassword       Code = 0x86
	NotAuthorized               Code = 0x87
	ServerUnavailable           Code = 0x88
	ServerBusy                  Code = 0x89
	Banned                      Code = 0x8A
	ServerShuttingDown          Code = 0x8B
	BadAuthenticationMethod     Code = 0x8C
	KeepAliveTimeout            Code = 0x8D
	SessionTakenOver            Code = 0x8E
	TopicFilterInvalid          Code = 0x8F
	TopicNameInvalid            Code = 0x90
	PacketIDInUse               Code = 0x91
	PacketIDNotFound            Code = 0x92
	ReceiveMaximumExceeded      Code = 0x93
	TopicAliasInvalid           Code = 0x94
	PacketTooLarge              Code = 0x95
	MessageRateTooHigh          Code = 0x96
	QuotaExceeded               Code = 0x97
	AdministrativeAction        Code = 0x98
	PayloadFormatInvalid        Code = 0x99
	RetainNotSupported          Code = 0x9A
	QoSNotSupported             Code = 0x9B
	UseAnotherServer            Code = 0x9C
	ServerMoved                 Code = 0x9D
	SharedNotSupported          Code = 0x9E
	ConnectionRateExceeded      Code = 0x9F
	MaximumConnectTime          Code = 0xA0
	SubscriptionIDsNotSupported Code = 0xA1
	WildcardsNotSupported       Code = 0xA2
)

// typeSet is a set of packet types. Its bit 0 stands for a will.
type typeSet uint16

const (
	inWill        typeSet = 1
	inConnect     typeSet = 1 << CONNECT
	inConnack     typeSet = 1 << CONNACK
	inPublish     typeSet = 1 << PUBLISH
	inReceipt     typeSet = 1<<PUBACK | 1<<PUBREC
	inRelease     typeSet = 1<<PUBREL | 1<<PUBCOMP
	inSubscribe   typeSet = 1 << SUBSCRIBE
	inSuback      typeSet = 1 << SUBACK
	inUnsubscribe typeSet = 1 << UNSUBSCRIBE
	inUnsuback    typeSet = 1 << UNSUBACK
	inDisconnect  typeSet = 1 << DISCONNECT
	inAuth        typeSet = 1 << AUTH

	inVerdict = inConnack | inReceipt | inSuback | inUnsuback | inDisconnect
	inReply   = inVerdict | inRelease | inAuth
)

// codes names each reason code and the packets that may carry it.
var codes = [256]struct {
	name string
	in   typeSet
}{
	Success:                     {"success", inReply},
	GrantedQoS1:                 {"granted QoS 1", inSuback},
	GrantedQoS2:                 {"granted QoS 2", inSuback},
	DisconnectWithWill:          {"disconnect with will", inDisconnect},
	NoMatchingSubscribers:       {"no matching subscribers", inReceipt},
	NoSubscriptionExisted:       {"no subscription existed", inUnsuback},
	ContinueAuthentication:      {"continue authentication", inAuth},
	Reauthenticate:              {"re-authenticate", inAuth},
	UnspecifiedError:            {"unspecified error", inVerdict},
	MalformedPacket:             {"malformed packet", inConnack | inDisconnect},
	ProtocolError:               {"protocol error", inConnack | inDisconnect},
	ImplementationSpecificError: {"implementation specific error", inVerdict},
	UnsupportedProtocolVersion:  {"unsupported protocol version", inConnack},
	ClientIDNotValid:            {"client identifier not valid", inConnack},
	BadUsernameOrPassword:       {"bad user name or password", inConnack},
	NotAuthorized:               {"not authorized", inVerdict},
	ServerUnavailable:           {"server unavailable", inConnack},
	ServerBusy:                  {"server busy", inConnack | inDisconnect},
	Banned:                      {"banned", inConnack},
	ServerShuttingDown:          {"server shutting down", inDisconnect},
	BadAuthenticationMethod:     {"bad authentication method", inConnack | inDisconnect},
	KeepAliveTimeout:            {"keep alive timeout", inDisconnect},
	SessionTakenOver:            {"session taken over", inDisconnect},
	TopicFilterInvalid:          {"topic filter invalid", inSuback | inUnsuback | inDisconnect},
	TopicNameInvalid:            {"topic name invalid", inConnack | inReceipt | inDisconnect},
	PacketIDInUse:               {"packet identifier in use", inReceipt | inSuback | inUnsuback},
	PacketIDNotFound:            {"packet identifier not found", inRelease},
	ReceiveMaximumExceeded:      {"receive maximum exceeded", inDisconnect},
	TopicAliasInvalid:           {"topic alias invalid", inDisconnect},
	PacketTooLarge:              {"packet too large", inConnack | inDisconnect},
	MessageRateTooHigh:          {"message rate too high", inDisconnect},
	QuotaExceeded:               {"quota exceeded", inConnack | inReceipt | inSuback | inDisconnect},
	AdministrativeAction:        {"administrative action", inDisconnect},
	PayloadFormatInvalid:        {"payload format invalid", inConnack | inReceipt | inDisconnect},
	RetainNotSupported:          {"retain not supported", inConnack | inDisconnect},
	QoSNotSupported:             {"QoS not supported", inConnack | inDisconnect},
	UseAnotherServer:            {"use another server", inConnack | inDisconnect},
	ServerMoved:                 {"server moved", inConnack | inDisconnect},
	SharedNotSupported:          {"shared subscriptions not supported", inSuback | inDisconnect},
	ConnectionRateExceeded:      {"connection rate exceeded", inConnack | inDisconnect},
	MaximumConnectTime:          {"maximum connect time", inDisconnect},
	SubscriptionIDsNotSupported: {"subscription identifiers not supported", inSuback | inDisconnect},
	WildcardsNotSupported:       {"wildcard subscriptions not supported", inSuback | inDisconnect},
}

// Failed reports whether the code is an error.
func (c Code) Failed() bool { return c >= UnspecifiedError }

// ValidIn reports whether a packet of type t may carry the code.
func (c Code) ValidIn(t Type) bool { return codes[c].in&(1<<t) != 0 }

// Name returns the code's meaning in a few words, or "unknown".
func (c Code) Name() string {
	if name := codes[c].name; name != "" {
		return name
	}
	return "unknown"
}

func (c Code) String() string { return fmt.Sprintf("%s (0x%02X)", c.Name(), byte(c)) }

// Error is a fault of the peer, with the reason code that answers it.
type Error struct {
	Code   Code
	Reason string
}

// Errorf returns an error with a formatted reason.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Reason: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Code.String() + ": " + e.Reason }

func malformed(format string, args ...any) error { return Errorf(MalformedPacket, format, args...) }
func violation(format string, args ...any) error { return Errorf(ProtocolError, format, args...) }
