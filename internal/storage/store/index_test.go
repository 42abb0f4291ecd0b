package store

import (
	"encoding/hex"
	"slices"
	"testing"
)

var goldenPages = map[string]page{
	"6402c80100003201050a09": {
		{Fingerprint: Fingerprint{Length: 200}, id: 100, refs: 2},
		{Fingerprint: Fingerprint{Length: 5}, id: 150, refs: 1, moved: 10, expires: 9},
	},
	"006404d00fc8010403020100003203cf0f05000000000a09": {
		{Fingerprint: Fingerprint{At: 1000, Length: 200, Sum: 0x01020304}, id: 100, refs: 2},
		{Fingerprint: Fingerprint{Length: 5}, id: 150, refs: 1, moved: 10, expires: 9, lost: true},
	},
}

func TestPagesKeepTheirFormats(t *testing.T) {
	for want, p := range goldenPages {
		d := NewDecoder(p.encode())
		if got := hex.EncodeToString(d.Peek()); got != want || !slices.Equal(decodePage(&d, nil), p) || d.Err() != nil {
			t.Errorf("%s is now %s, or is read otherwise", want, got)
		}
	}
}

func FuzzPage(f *testing.F) {
	for _, p := range goldenPages {
		f.Add(p.encode())
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		d := NewDecoder(value)
		p := decodePage(&d, nil)
		if d.Err() != nil || len(p) == 0 || p[0].id == 0 {
			return
		}
		if d = NewDecoder(p.encode()); !slices.Equal(decodePage(&d, nil), p) {
			t.Errorf("%+v does not survive being stored", p)
		}
	})
}
