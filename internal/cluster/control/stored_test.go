package control

import (
	"encoding/hex"
	"reflect"
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/clock"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

var goldenTime = clock.Shared{
	Epoch: 7, Reading: clock.Reading{Now: 300, Wall: 400},
	Downtime: clock.Downtime{Behind: 1, Unmeasured: 2, Outages: []clock.Outage{{At: 3, Length: 4, Doubted: 5}}},
}

func TestGoldenTime(t *testing.T) {
	const stored = "07ac029003010201030405"
	if got := hex.EncodeToString(AppendTime(nil, goldenTime)); got != stored {
		t.Errorf("the time is now stored as %s", got)
	}
	encoded, err := hex.DecodeString(stored)
	if err != nil {
		t.Fatal(err)
	}
	d := store.NewDecoder(encoded)
	if got := DecodeTime(&d); !reflect.DeepEqual(got, goldenTime) || d.Err() != nil || d.More() {
		t.Errorf("it is now read as %+v: %v", got, d.Err())
	}
}

func FuzzTime(f *testing.F) {
	f.Add(AppendTime(nil, goldenTime))
	f.Fuzz(func(t *testing.T, stored []byte) {
		d := store.NewDecoder(stored)
		first := DecodeTime(&d)
		if d.Err() != nil || first.Now == 0 {
			return
		}
		d = store.NewDecoder(AppendTime(nil, first))
		if again := DecodeTime(&d); !reflect.DeepEqual(again, first) {
			t.Errorf("%+v is read back as %+v", first, again)
		}
	})
}
