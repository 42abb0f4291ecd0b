package bridge

import (
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// refusal is why a message cannot cross.
type refusal struct {
	reason shard.Reason
	detail string
}

var unmapped = &refusal{reason: shard.Unmapped, detail: "no topic of the bridge covers it"}

func tooLarge(size, limit int) *refusal {
	return &refusal{reason: shard.TooLarge, detail: fmt.Sprintf("its %d bytes are over the limit of %d", size, limit)}
}

// refusalBy is that of a broker which has given a reason code.
func refusalBy(s side, code packet.Code, reasonString string) *refusal {
	r := &refusal{reason: shard.Refused, detail: s.name() + " answered " + code.String()}
	if code == packet.PacketTooLarge {
		r.reason = shard.TooLarge
	}
	if reasonString != "" {
		r.detail += ": " + reasonString
	}
	return r
}

// meansNotNow reports whether a reason code, in whatever packet it came, is about the
// state of a broker and not about a message.
func meansNotNow(code packet.Code) bool {
	switch code {
	case packet.QuotaExceeded, packet.MessageRateTooHigh, packet.ReceiveMaximumExceeded, packet.PacketIDInUse,
		packet.ServerBusy, packet.ServerUnavailable, packet.ServerShuttingDown, packet.ServerMoved, packet.UseAnotherServer,
		packet.SessionTakenOver, packet.AdministrativeAction, packet.KeepAliveTimeout, packet.MaximumConnectTime, packet.ConnectionRateExceeded:
		return true
	}
	return false
}

// namesAMessage reports whether only a PUBLISH can have earned a DISCONNECT's reason code.
func namesAMessage(code packet.Code) bool {
	return code == packet.PacketTooLarge || code == packet.TopicNameInvalid || code == packet.PayloadFormatInvalid
}

// ending is the end of a connection that the remote, or the network, brought about.
type ending struct {
	did    string
	code   packet.Code // Success unless it gave one
	detail string
}

func (e *ending) Error() string {
	text := "the remote " + e.did
	if !e.silent() {
		text += ": " + e.code.String()
	}
	if e.detail != "" {
		text += ": " + e.detail
	}
	return text
}

func (e *ending) silent() bool { return e.code == packet.Success }

// broken explains a failure to read.
func (s *wire) broken(err error) error {
	if _, fault := errors.AsType[*packet.Error](err); fault {
		return fmt.Errorf("%s does not keep to MQTT %v: %w", s.name(), s.version, err)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		if err = op.Err; op.Timeout() { // without the port, which differs each time
			return fmt.Errorf("%s cannot be reached: %w", s.name(), err)
		}
	}
	end := &ending{did: "closed the connection"}
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		end.detail = err.Error()
	}
	return end
}

// localError is for a failure of the bridge's connection to this broker.
func localError(err error) error { return fmt.Errorf("its local session: %w", err) }

// reasonOf returns the Reason String of a reply, quoted, or nothing.
func reasonOf(props packet.Props) string {
	reason, _ := props.Find(packet.ReasonString)
	return quoted(string(reason.Bytes))
}

func quoted(reason string) string {
	if reason == "" {
		return ""
	}
	return fmt.Sprintf("%.200q", reason)
}
