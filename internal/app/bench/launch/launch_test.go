package launch

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"testing"
)

func TestStopLeavesNothing(t *testing.T) {
	b, err := Start(t.Context(), Mosquitto())
	if err != nil {
		t.Fatal(err)
	}
	if err := b.Stop(); err != nil {
		t.Error(err)
	}
	if c, err := net.Dial("tcp", b.Address); err == nil {
		c.Close()
		t.Error("the broker still listens")
	}
	if _, err := os.Stat(b.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("its directory remains: %v", err)
	}
}

func TestFailureToStartQuotesTheLog(t *testing.T) {
	_, err := Start(t.Context(), Mosquitto("no_such_setting 1"))
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("got %v", err)
	}
}
