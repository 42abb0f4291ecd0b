package cluster

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/clock"
	"github.com/holdfast-mqtt/holdfast/internal/store"
)

var goldenTime = clock.Shared{
	Epoch: 7, Reading: clock.Reading{Now: 300, Wall: 400},
	Downtime: clock.Downtime{Behind: 1, Unmeasured: 2, Outages: []clock.Outage{{At: 3, Length: 4, Doubted: 5}}},
}

func TestGoldenTime(t *testing.T) {
	const stored = "07ac029003010201030405"
	if got := hex.EncodeToString(appendTime(nil, goldenTime)); got != stored {
		t.Errorf("the time is now stored as %s", got)
	}
	bytes, err := hex.DecodeString(stored)
	must(t, err)
	d := store.NewDecoder(bytes)
	if got := decodeTime(&d); !reflect.DeepEqual(got, goldenTime) || d.Err() != nil || d.More() {
		t.Errorf("it is now read as %+v: %v", got, d.Err())
	}
}

func FuzzTime(f *testing.F) {
	f.Add(appendTime(nil, goldenTime))
	f.Fuzz(func(t *testing.T, stored []byte) {
		d := store.NewDecoder(stored)
		first := decodeTime(&d)
		if d.Err() != nil || first.Now == 0 {
			return
		}
		d = store.NewDecoder(appendTime(nil, first))
		if again := decodeTime(&d); !reflect.DeepEqual(again, first) {
			t.Errorf("%+v is read back as %+v", first, again)
		}
	})
}
