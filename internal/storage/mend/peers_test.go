package mend

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var (
	goldenAsk    = &ask{serial: 300, from: 7, wanted: []store.Fingerprint{{At: 1000, Length: 200, Sum: 0x01020304}, {At: 999, Length: 5, Sum: 0xFFFFFFFF}}}
	goldenAnswer = &answer{serial: 300, next: 8, blobs: [][]byte{[]byte("one"), []byte("two")}}
)

func idlePeers() *Peers { return &Peers{WakeNode: func() {}, WakeMender: func() {}} }

func TestMessagesKeepTheirFormat(t *testing.T) {
	p := idlePeers()
	for want, message := range map[string][]byte{
		"01ac020702d00fc801040302010105ffffffff": goldenAsk.encode(),
		"02ac020802036f6e650374776f":             goldenAnswer.encode(),
	} {
		if got := hex.EncodeToString(message); got != want {
			t.Errorf("%s is now %s", want, got)
		}
		must(t, p.Receive(1, message))
		must(t, p.Receive(1, message))
	}
	if asks := p.takeAsks(); len(asks) != 1 || !reflect.DeepEqual(asks[0].message, goldenAsk) {
		t.Errorf("the ask comes as %+v", asks)
	}
	if answers := p.takeAnswers(); len(answers) != 1 || !reflect.DeepEqual(answers[0].message, goldenAnswer) {
		t.Errorf("the answer comes as %+v", answers)
	}
}

// FuzzReceive checks that whatever is taken in is bounded, and means the same when sent on.
func FuzzReceive(f *testing.F) {
	f.Add(goldenAsk.encode())
	f.Add(goldenAnswer.encode())
	f.Fuzz(func(t *testing.T, message []byte) {
		p, again := idlePeers(), idlePeers()
		err := p.Receive(1, message)
		for _, r := range p.asks {
			if must(t, again.Receive(1, r.message.encode())); len(r.message.wanted) > maxAsked {
				t.Errorf("it asks for %d", len(r.message.wanted))
			}
		}
		for _, r := range p.answers {
			must(t, again.Receive(1, r.message.encode()))
			for _, blob := range r.message.blobs {
				store.FingerprintOf(blob)
			}
		}
		if err != nil && len(p.asks)+len(p.answers) > 0 || !reflect.DeepEqual(p.asks, again.asks) || !reflect.DeepEqual(p.answers, again.answers) {
			t.Errorf("%x comes as %+v and %+v, with the error %v", message, p.asks, p.answers, err)
		}
	})
}
