package clients

import (
	"encoding/hex"
	"fmt"
	"net"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

type paho5 struct {
	*paho.Client
	t       *testing.T
	connack *paho.Connack
	inbox   chan *paho.Publish
	goodbye chan *paho.Disconnect
}

func connect5(t *testing.T, b *rig.Broker, hello *paho.Connect) *paho5 {
	t.Helper()
	conn, err := net.Dial("tcp", b.Address)
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	c := &paho5{t: t, inbox: make(chan *paho.Publish, 1024), goodbye: make(chan *paho.Disconnect, 1)}
	c.Client = paho.NewClient(paho.ClientConfig{
		Conn:          packets.NewThreadSafeConn(conn),
		PacketTimeout: rig.Patience,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(r paho.PublishReceived) (bool, error) {
			c.inbox <- r.Packet
			return true, nil
		}},
		OnServerDisconnect: func(d *paho.Disconnect) { c.goodbye <- d },
	})
	c.connack, err = c.Connect(t.Context(), hello)
	rig.Must(t, err)
	return c
}

func (c *paho5) publish(p *paho.Publish) {
	c.t.Helper()
	_, err := c.Publish(c.t.Context(), p)
	rig.Must(c.t, err)
}

func (c *paho5) subscribe(id int, options paho.SubscribeOptions) {
	c.t.Helper()
	_, err := c.Subscribe(c.t.Context(), &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{options},
		Properties:    &paho.SubscribeProperties{SubscriptionIdentifier: &id},
	})
	rig.Must(c.t, err)
}

func (c *paho5) next() string {
	c.t.Helper()
	p := take(c.t, c.inbox)
	return fmt.Sprintf("%s qos=%d retain=%t %s", p.Topic, p.QoS, p.Retain, p.Payload)
}

func TestPaho5(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver)
		pub := connect5(t, b, &paho.Connect{CleanStart: true, WillMessage: &paho.WillMessage{Topic: "a/will", QoS: 1, Payload: []byte("gone")}})
		if pub.connack.Properties.AssignedClientID == "" {
			t.Error("a client without an id was not given one")
		}
		pub.publish(&paho.Publish{Topic: "a/state", QoS: 1, Retain: true, Payload: []byte("on")})

		sub := connect5(t, b, &paho.Connect{ClientID: "sub", CleanStart: true})
		sub.subscribe(1, paho.SubscribeOptions{Topic: "a/#", QoS: 2, NoLocal: true})
		same(t, sub.next(), "a/state qos=1 retain=true on")
		sub.publish(&paho.Publish{Topic: "a/own", QoS: 1, Payload: []byte("unheard")})
		for qos, topic := range []string{"a/b", "", ""} {
			pub.publish(&paho.Publish{Topic: topic, QoS: byte(qos), Payload: []byte("hello"), Properties: &paho.PublishProperties{TopicAlias: new(uint16(1))}})
			same(t, sub.next(), fmt.Sprintf("a/b qos=%d retain=false hello", qos))
		}

		pub.TerminateConnectionForTest()
		same(t, sub.next(), "a/will qos=1 retain=false gone")
		connect5(t, b, &paho.Connect{ClientID: "sub", CleanStart: true})
		same(t, take(t, sub.goodbye).ReasonCode, packets.DisconnectSessionTakenOver)
	})
}

func TestPaho5RequestSurvivesKill(t *testing.T) {
	b := rig.Serve(t)
	hello := &paho.Connect{ClientID: "worker", Properties: &paho.ConnectProperties{
		SessionExpiryInterval: new(uint32(3600)), ReceiveMaximum: new(uint16(2)),
	}}
	worker := connect5(t, b, hello)
	same(t, worker.connack.SessionPresent, false)
	worker.subscribe(7, paho.SubscribeOptions{Topic: "$share/workers/ask", QoS: 2})
	rig.Must(t, worker.Disconnect(&paho.Disconnect{}))
	b.AwaitMetric("holdfast_connections", 0)

	const n = 50
	asker := connect5(t, b, &paho.Connect{CleanStart: true})
	for i := range n {
		asker.publish(&paho.Publish{Topic: "ask", QoS: 2, Payload: fmt.Append(nil, i), Properties: &paho.PublishProperties{
			ResponseTopic: "answer", CorrelationData: []byte{0, byte(i)}, ContentType: "text/plain",
			User: paho.UserProperties{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
		}})
	}
	b.Crash()

	worker = connect5(t, b, hello)
	same(t, worker.connack.SessionPresent, true)
	for i := range n {
		p := take(t, worker.inbox)
		props := p.Properties
		if props.SubscriptionIdentifier == nil {
			t.Fatal("the subscription's identifier is missing")
		}
		same(t, fmt.Sprintln(string(p.Payload), p.QoS, props.ResponseTopic, hex.EncodeToString(props.CorrelationData), props.ContentType, props.User, *props.SubscriptionIdentifier),
			fmt.Sprintf("%d 2 answer 00%02[1]x text/plain [{k 1} {k 2}] 7\n", i))
	}
	b.AwaitMetric("holdfast_queued_messages", 0)
	same(t, len(worker.inbox), 0)

	b.Stop()
	same(t, take(t, worker.goodbye).ReasonCode, packets.DisconnectServerShuttingDown)
}
