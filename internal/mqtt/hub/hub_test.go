package hub_test

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hubtest"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/turn"
)

func TestAMessageLargerThanAPipeArrivesWhole(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	sub := h.Connect(packet.Connect{ClientID: "sub"})
	sub.Subscribe("t")
	payload := bytes.Repeat([]byte("seven.."), 50_000)
	h.Connect(packet.Connect{ClientID: "pub"}).Publish(packet.Publish{Topic: []byte("t"), Payload: payload})
	if got := hubtest.Expect[*packet.Publish](sub).Payload; !bytes.Equal(got, payload) {
		t.Errorf("%d bytes arrive, which are not the %d that were sent", len(got), len(payload))
	}
}

func TestClosingAPipeIsALostConnection(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	watcher := h.Connect(packet.Connect{ClientID: "watcher"})
	watcher.Subscribe("wills")
	c := h.Connect(packet.Connect{ClientID: "device", Will: &packet.Will{Topic: []byte("wills"), Payload: []byte("gone")}})
	c.Close()
	h.Pass(time.Second)
	if got := hubtest.Expect[*packet.Publish](watcher).Payload; string(got) != "gone" {
		t.Errorf("the will is %q", got)
	}
	if _, err := c.Write([]byte{0xC0, 0}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a write after that returns %v", err)
	}
}

func TestTicksEndASilentConnectionAfterOneAndAHalfKeepAlives(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	c := h.Connect(packet.Connect{ClientID: "silent", KeepAlive: 10})
	h.Pass(14 * time.Second)
	if len(h.Server.Connections()) != 1 {
		t.Fatal("it has been ended early")
	}
	h.Pass(3 * time.Second)
	if code := hubtest.Expect[*packet.Disconnect](c).Code; code != packet.KeepAliveTimeout {
		t.Errorf("it is ended with %v", code)
	}
}

func TestAnOutageThatComesToCountExpiresASessionAtTheNextTicks(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	h.Connect(packet.Connect{ClientID: "away", Props: packet.Props{}.AddInt(packet.SessionExpiry, 3600)}).Close()
	exists := func() bool {
		h.Pass(2 * time.Second)
		session, _ := h.Router.State.Client("away")
		return session != nil
	}
	if !exists() {
		t.Fatal("it has expired early")
	}
	now := h.Time.Now()
	h.Time.Set(clock.Downtime{Outages: []clock.Outage{{At: now, Length: clock.Time(0).Add(time.Hour)}}}, now)
	if exists() {
		t.Error("it outlives the outage")
	}
}

func TestShutdownEndsEveryConnectionAndLetsNoMoreIn(t *testing.T) {
	h := hubtest.Start(t, config.Default())
	c := h.Connect(packet.Connect{ClientID: "early"})
	var wait func()
	h.Do(func(t *turn.Turn) { wait = h.Shutdown(t) })
	if code := hubtest.Expect[*packet.Disconnect](c).Code; code != packet.ServerShuttingDown {
		t.Errorf("it is ended with %v", code)
	}
	wait()

	late := h.Open()
	_, _ = late.Write((&packet.Connect{Version: packet.V5, ClientID: "late"}).Append(nil, packet.V5)) // it may be closed already
	p, err := late.In.Read()
	if answer, ok := p.(*packet.Connack); !errors.Is(err, io.EOF) && (!ok || answer.Code == packet.Success) {
		t.Errorf("a later client gets %#v and the error %v", p, err)
	}
}
