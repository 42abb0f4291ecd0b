package storetest

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

func TestMemory(t *testing.T) {
	TestLog(t, func(*testing.T) OpenLog {
		log := new(MemoryLog)
		return func() (store.Log, error) { return log, nil }
	})
	TestKV(t, func(*testing.T) OpenKV {
		kv := new(MemoryKV)
		return func() (store.KV, error) { return kv, nil }
	})
}
