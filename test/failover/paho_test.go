//go:build linux

package failover

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	packets5 "github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"
	packets3 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

// packetIDNotFound is a reason code of PUBCOMP.
const packetIDNotFound = 0x92

// socket tells the ledger when its library gives it up.
type socket struct {
	net.Conn
	ended func()
}

func (s socket) Close() error {
	s.ended()
	return s.Conn.Close()
}

func dial(l *ledger, address, will string) (net.Conn, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	l.dialled(will, conn.LocalAddr().(*net.TCPAddr).Port)
	return socket{Conn: conn, ended: func() { l.ended(will) }}, nil
}

func startPaho5(t *testing.T, l *ledger, address string, d *device) {
	var will string // of the latest attempt; one goroutine makes them all
	attempts := 0
	manager, err := autopaho.NewConnection(t.Context(), autopaho.ClientConfig{
		ServerUrls:            []*url.URL{{Scheme: "mqtt", Host: address}},
		KeepAlive:             keepAlive,
		SessionExpiryInterval: sessionExpiry,
		ConnectTimeout:        rig.Patience,
		ReconnectBackoff:      func(int) time.Duration { return reconnectAfter },
		ConnectPacketBuilder: func(hello *paho.Connect, _ *url.URL) (*paho.Connect, error) {
			attempts++
			will = willOf(d.ID, attempts)
			hello.WillMessage = &paho.WillMessage{Topic: willTopic, QoS: 2, Payload: []byte(will)}
			return hello, nil
		},
		AttemptConnection: func(context.Context, autopaho.ClientConfig, *url.URL) (net.Conn, error) {
			conn, err := dial(l, address, will)
			if err != nil {
				return nil, err
			}
			return packets5.NewThreadSafeConn(conn), nil
		},
		OnConnectionUp: func(*autopaho.ConnectionManager, *paho.Connack) { l.accepted(will) },
		OnConnectError: func(err error) {
			if _, refused := errors.AsType[*autopaho.ConnackError](err); refused {
				l.refused(d.ID, err.Error())
			}
		},
		ClientConfig: paho.ClientConfig{
			ClientID:      d.ID,
			PacketTimeout: rig.Patience,
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
				l.received(d.ID, r.Packet.Topic, r.Packet.QoS, string(r.Packet.Payload))
				return true, nil
			}},
		},
	})
	rig.Must(t, err)
	t.Cleanup(func() { <-manager.Done() })
	d.publish = func(m message) {
		go func() {
			answer, err := manager.Publish(t.Context(), &paho.Publish{Topic: m.Topic, QoS: m.QoS, Payload: m.payload()})
			switch {
			case answer != nil && answer.ReasonCode == packetIDNotFound && l.wasCutOff(m.Number):
				l.acknowledged(m.Number) // its PUBREL was sent twice, which is no error (3.7.2.1)
			case answer != nil && answer.ReasonCode >= 0x80:
				l.refused(d.ID, "a message, with code "+strconv.Itoa(int(answer.ReasonCode)))
			case err == nil:
				l.acknowledged(m.Number)
			}
		}()
	}
	request := new(paho.Subscribe)
	for _, filter := range d.Filters {
		request.Subscriptions = append(request.Subscriptions, paho.SubscribeOptions{Topic: filter, QoS: d.QoS})
	}
	go func() {
		err := manager.AwaitConnection(t.Context())
		if err == nil {
			_, err = manager.Subscribe(t.Context(), request)
		}
		l.subscribed(d.ID, err)
	}()
}

func startPaho3(t *testing.T, l *ledger, address string, d *device) {
	session := &paho3Session{Store: paho3.NewOrderedMemoryStore(), ledger: l, id: d.ID, unreleased: map[uint16]bool{}, sent: map[uint16]*sentAtQoS2{}}
	attempts := 0
	nextWill := func(_ paho3.Client, opts *paho3.ClientOptions) {
		attempts++
		session.will = willOf(d.ID, attempts)
		opts.SetWill(willTopic, session.will, 2, false)
	}
	opts := paho3.NewClientOptions().AddBroker("tcp://" + address).SetClientID(d.ID).SetProtocolVersion(4).SetCleanSession(false)
	opts.SetStore(session).SetKeepAlive(keepAlive * time.Second).SetMaxReconnectInterval(reconnectAfter).SetReconnectingHandler(nextWill)
	opts.SetCustomOpenConnectionFn(func(*url.URL, paho3.ClientOptions) (net.Conn, error) {
		conn, err := dial(l, address, session.will)
		if err != nil {
			return nil, err
		}
		return paho3Socket{Conn: conn, session: session}, nil
	})
	opts.SetConnectionNotificationHandler(func(_ paho3.Client, news paho3.ConnectionNotification) {
		if failed, ok := news.(paho3.ConnectionNotificationFailed); ok && !errors.Is(failed.Reason, packets3.ErrorNetworkError) {
			l.refused(d.ID, failed.Reason.Error())
		}
	})
	opts.SetDefaultPublishHandler(func(_ paho3.Client, m paho3.Message) {
		if m.Qos() < 2 { // the session reports the others
			l.received(d.ID, m.Topic(), m.Qos(), string(m.Payload()))
		}
	})
	nextWill(nil, opts)
	client := paho3.NewClient(opts)
	t.Cleanup(func() { client.Disconnect(0) })
	outcome := func(token paho3.Token) error {
		select {
		case <-token.Done():
			return token.Error()
		case <-t.Context().Done():
			return t.Context().Err()
		}
	}
	d.publish = func(m message) {
		go func() {
			if outcome(client.Publish(m.Topic, m.QoS, false, m.payload())) == nil {
				l.acknowledged(m.Number)
			}
		}()
	}
	filters := map[string]byte{}
	for _, filter := range d.Filters {
		filters[filter] = d.QoS
	}
	go func() {
		err := outcome(client.Connect())
		if err == nil {
			err = outcome(client.SubscribeMultiple(filters, nil))
		}
		l.subscribed(d.ID, err)
	}()
}

// paho3Session makes up for two ways in which Paho's client for MQTT 3.1.1 repeats a message of
// QoS 2 by itself, after a reconnection. It hands over a PUBLISH again although no PUBREL has
// freed its packet id, and it sends one again although it has sent its PUBREL. Neither is
// changed on the wire. The ledger is only kept from blaming the broker.
type paho3Session struct {
	paho3.Store
	ledger *ledger
	id     string
	will   string // of the latest attempt to connect

	mu         sync.Mutex
	unreleased map[uint16]bool // the packet ids of messages received
	sent       map[uint16]*sentAtQoS2
}

type sentAtQoS2 struct {
	payload  string
	released bool
}

// All is called as a connection resumes. What is published afterwards is sent only once.
func (s *paho3Session) All() []string {
	defer s.ledger.accepted(s.will)
	return s.Store.All()
}

// Put sees each PUBLISH and PUBREL as it arrives.
func (s *paho3Session) Put(key string, p packets3.ControlPacket) {
	s.Store.Put(key, p)
	if inbound := strings.HasPrefix(key, "i."); !inbound {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p := p.(type) {
	case *packets3.PublishPacket:
		if p.Qos == 2 && !s.unreleased[p.MessageID] {
			s.unreleased[p.MessageID] = true
			s.ledger.received(s.id, p.TopicName, p.Qos, string(p.Payload))
		}
	case *packets3.PubrelPacket:
		delete(s.unreleased, p.MessageID)
	}
}

// writing sees each packet as it leaves.
func (s *paho3Session) writing(p packets3.ControlPacket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.sent[p.Details().MessageID]
	switch p := p.(type) {
	case *packets3.PublishPacket:
		if last != nil && last.released && last.payload == string(p.Payload) {
			s.ledger.publishedAnew(last.payload)
		}
		s.sent[p.MessageID] = &sentAtQoS2{payload: string(p.Payload)}
	case *packets3.PubrelPacket:
		if last != nil {
			last.released = true
		}
	}
}

// paho3Socket relies on that client's writing one whole packet at a time.
type paho3Socket struct {
	net.Conn
	session *paho3Session
}

func (s paho3Socket) Write(b []byte) (int, error) {
	p, err := packets3.ReadPacket(bytes.NewReader(b))
	if err != nil {
		return 0, err
	}
	s.session.writing(p)
	return s.Conn.Write(b)
}
