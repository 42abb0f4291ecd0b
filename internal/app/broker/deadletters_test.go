package broker

import (
	"testing"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// A queue that has filled the store with dead letters must not be named as empty.
func TestAWarningOfRoomCountsDeadLetters(t *testing.T) {
	got := describeQueues([]inspect.Queue{{ClientID: "a", DeadLetters: 9, DeadLetterBytes: 90}, {ClientID: "b", Messages: 2, Bytes: 20}})
	if want := `"a" (0 messages, 9 dead letters, 90 bytes), "b" (2 messages, 20 bytes)`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
