package clients

import (
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

func take[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(rig.Patience):
		t.Fatalf("no %T came", value)
	}
	return value
}

type paho3 struct {
	mqtt.Client
	inbox   chan mqtt.Message
	present bool
}

func options3(b *rig.Broker, id string) *mqtt.ClientOptions {
	return mqtt.NewClientOptions().AddBroker("tcp://" + b.Address).SetClientID(id).SetProtocolVersion(4).SetAutoReconnect(false)
}

func connect3(t *testing.T, options *mqtt.ClientOptions) *paho3 {
	t.Helper()
	c := &paho3{inbox: make(chan mqtt.Message, 1024)}
	c.Client = mqtt.NewClient(options.SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) { c.inbox <- m }))
	token := c.Connect()
	complete(t, token)
	c.present = token.(*mqtt.ConnectToken).SessionPresent()
	t.Cleanup(func() { c.Disconnect(100) })
	return c
}

func complete(t *testing.T, token mqtt.Token) {
	t.Helper()
	take(t, token.Done())
	rig.Must(t, token.Error())
}

func (c *paho3) next(t *testing.T) string {
	t.Helper()
	m := take(t, c.inbox)
	return fmt.Sprintf("%s qos=%d retain=%t %s", m.Topic(), m.Qos(), m.Retained(), m.Payload())
}

func TestPaho311(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver string) {
		b := rig.Serve(t, driver)
		var socket net.Conn
		pub := connect3(t, options3(b, "pub").SetWill("a/will", "gone", 1, false).
			SetCustomOpenConnectionFn(func(u *url.URL, _ mqtt.ClientOptions) (_ net.Conn, err error) {
				socket, err = net.Dial("tcp", u.Host)
				return socket, err
			}))
		complete(t, pub.Publish("a/state", 1, true, "on"))

		sub := connect3(t, options3(b, "sub"))
		complete(t, sub.SubscribeMultiple(map[string]byte{"a/#": 2, "b": 2}, nil))
		same(t, sub.next(t), "a/state qos=1 retain=true on")
		for qos := range byte(3) {
			complete(t, pub.Publish("b", qos, false, "hello"))
			same(t, sub.next(t), fmt.Sprintf("b qos=%d retain=false hello", qos))
		}

		complete(t, sub.Unsubscribe("b"))
		complete(t, pub.Publish("b", 1, false, "unheard"))
		socket.Close()
		same(t, sub.next(t), "a/will qos=1 retain=false gone")
	})
}

// The publisher rides through the crash by Paho's own reconnection.
func TestPaho311SessionSurvivesKill(t *testing.T) {
	b := rig.Serve(t)
	sub := connect3(t, options3(b, "sub").SetCleanSession(false))
	same(t, sub.present, false)
	complete(t, sub.Subscribe("a", 2, nil))
	sub.Disconnect(100)

	var address atomic.Value
	address.Store(b.Address)
	connected := make(chan struct{}, 2)
	pub := connect3(t, options3(b, "pub").SetCleanSession(false).SetAutoReconnect(true).
		SetOnConnectHandler(func(mqtt.Client) { connected <- struct{}{} }).
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) {
			return net.Dial("tcp", address.Load().(string))
		}))
	take(t, connected)
	const n = 200
	for i := range n {
		if i == n/2 {
			b.Crash()
			address.Store(b.Address)
			take(t, connected)
		}
		complete(t, pub.Publish("a", 2, false, fmt.Sprint(i)))
	}

	sub = connect3(t, options3(b, "sub").SetCleanSession(false))
	same(t, sub.present, true)
	for i := range n {
		same(t, sub.next(t), fmt.Sprint("a qos=2 retain=false ", i))
	}
	b.AwaitMetric("holdfast_queued_messages", 0)
	same(t, len(sub.inbox), 0)
}
