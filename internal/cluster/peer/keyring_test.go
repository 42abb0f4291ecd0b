package peer

import (
	"testing"
	"testing/synctest"
	"time"
)

const nextSecret = "battery staple"

func TestNodesLinkAtEveryStepOfARotation(t *testing.T) {
	before, during, after := Options{Secret: secret}, Options{Secret: nextSecret, PreviousSecret: secret}, Options{Secret: nextSecret}
	for name, c := range map[string]struct {
		a, b   Options
		linked bool
	}{
		"the first node has the new secret": {a: during, b: before, linked: true},
		"all have both":                     {a: during, b: during, linked: true},
		"the first has forgotten the old":   {a: after, b: during, linked: true},
		"one was left out":                  {a: after, b: before},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newNetwork(t)
			c.a.Address, c.a.Dial = "a", n.dial
			c.b.Address, c.b.Dial = "b", n.dial
			a, b := start(t, n.listen("a"), c.a), start(t, n.listen("b"), c.b)
			a.Send("b", nil)
			b.Send("a", nil)
			if there, back := b.drain(time.Second) == 1, a.drain(time.Second) == 1; there != c.linked || back != c.linked {
				t.Errorf("%s: a frame got there: %v, and back: %v", name, there, back)
			}
		})
	}
}

func TestKeyNamesDoNotChange(t *testing.T) {
	if got, want := keyName(must(configFor(secret))), "key-debef7bc"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
