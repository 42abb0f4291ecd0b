package rig

import (
	"bytes"
	"os"
	"path/filepath"
)

// Flip changes a bit in the midst of a payload in the broker's log, and says where.
func (b *Broker) Flip(payload []byte) (segment string, offset int) {
	b.t.Helper()
	segments, err := filepath.Glob(filepath.Join(b.DataDir, "log", "*.log"))
	Must(b.t, err)
	for _, segment := range segments {
		data, err := os.ReadFile(segment)
		Must(b.t, err)
		if at := bytes.Index(data, payload); at >= 0 {
			at += len(payload) / 2
			data[at] ^= 1
			Must(b.t, os.WriteFile(segment, data, 0o600))
			return segment, at
		}
	}
	b.t.Fatalf("%.20q is not in %q", payload, segments)
	return "", 0
}
