package shard

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestRecordsCountOnlyWhileTheirConnectionHoldsTheClaim(t *testing.T) {
	n, client := inMemory(t), inShard("c")
	id, former, holder := n.NewID(client), CleanID(20, 1), CleanID(21, 1)
	n.enter(Open{Session: id, ClientID: client, Durable: true}.Append(Claim{ClientID: client, Holder: holder}.Append(nil)))
	send := func(from Origin, holds ID, filter string) Origin {
		t.Helper()
		from.Version = Version
		entry := Holds{ClientID: client, Holder: holds}.Append(from.Append(nil))
		last, err := n.ApplyEntry(tested, term, Subscribe{Session: id, Filter: filter}.Append(entry), 0)
		must(t, err)
		return last
	}
	subscribed := func(filter string) bool {
		session, _ := n.Client(client)
		_, ok := session.Subscription(filter)
		return ok
	}

	if last := send(Origin{Epoch: 20, Number: 2}, former, "late"); last.Epoch == 20 || subscribed("late") {
		t.Errorf("a former holder's batch is confirmed as %+v; applied: %v", last, subscribed("late"))
	}
	if send(Origin{Epoch: 20, Number: 3}, holder, "behind it"); subscribed("behind it") {
		t.Error("a later batch of its epoch is applied")
	}
	if last := send(Origin{Slot: 1, Epoch: 21, Number: 1}, holder, "own"); last.Number != 1 || !subscribed("own") {
		t.Errorf("the holder's batch is confirmed as %+v; applied: %v", last, subscribed("own"))
	}
}

func TestWithdrawLeavesNoWill(t *testing.T) {
	n, client := onDisk(t), inShard("c")
	id, holder := n.NewID(client), CleanID(20, 1)
	records := Open{Session: id, ClientID: client, Durable: true, Expiry: 60}.Append(Claim{ClientID: client, Holder: holder}.Append(nil))
	n.enter((&SetWill{ClientID: client, Body: store.Body{Topic: []byte("t")}}).Append(records))

	n.enter(Withdraw{ClientID: client, Holder: CleanID(20, 2), At: 5}.Append(nil))
	if _, will := n.Client(client); will == nil || n.Holder(client) != holder {
		t.Errorf("a stranger has left the will %v and the holder %x", will, n.Holder(client))
	}
	n.enter(Withdraw{ClientID: client, Holder: holder, At: 5}.Append(nil))
	n = n.restart()
	if session, will := n.Client(client); session == nil || will != nil || n.Holder(client) != 0 {
		t.Errorf("the holder has left the session %v, the will %v and the holder %x", session, will, n.Holder(client))
	}
}
