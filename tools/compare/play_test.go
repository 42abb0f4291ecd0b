package main

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/app/bench/launch"
)

func TestAFailureEndsOnlyItsOwnRuns(t *testing.T) {
	starts := map[string]int{}
	broken := func(name string) *entrant {
		return &entrant{peer: peer{name: name}, start: func(context.Context) (*launch.Cluster, error) {
			starts[name]++
			return nil, errors.New("no such setting")
		}}
	}
	o := options{rounds: 3}
	matches := append(matchOf(t, "durable", broken(holdfast), broken(flashMQ)), matchOf(t, "cluster", broken(nats))...)
	if err := play(t.Context(), o, matches, io.Discard); err != nil {
		t.Fatal(err)
	}
	if starts[holdfast] != 1 || starts[flashMQ] != 1 || starts[nats] != clusterTries {
		t.Errorf("started %v", starts)
	}
	const want = "- durable, Holdfast: round 1 failed: no such setting.\n" +
		"- durable, FlashMQ: round 1 failed: no such setting.\n" +
		"- cluster, NATS: round 1 failed: no such setting.\n"
	if got := missing(o, matches); got != want {
		t.Errorf("got\n%s", got)
	}
}
