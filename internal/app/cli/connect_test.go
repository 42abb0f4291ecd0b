package cli

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/base/packet"
)

func planOf(args ...string) (connectPlan, error) {
	var f connectFlags
	cmd := &cobra.Command{Use: "pub"}
	f.register(cmd)
	if err := cmd.ParseFlags(joinPropertyWords(cmd, args)); err != nil {
		return connectPlan{}, err
	}
	return f.plan(cmd)
}

func TestURL(t *testing.T) {
	p, err := planOf("-L", "mqtt://user:p:a@ss@[::1]:7/a/#")
	if err != nil || p.Address != "[::1]:7" || p.urlTopic != "a/#" ||
		string(p.Connect.Username) != "user" || string(p.Connect.Password) != "p:a@ss" {
		t.Errorf("got %+v, %v", p, err)
	}
}

// FuzzConnectFlags checks that flags, once accepted, make a valid CONNECT.
func FuzzConnectFlags(f *testing.F) {
	f.Add("-L mqtt://u:p@h:1/t -c -i id -x -1")
	f.Add("-dD connect user-property a -b -D will response-topic r --will-topic w --will-qos 2")
	f.Add("-V 31 -u name -P -D")
	f.Add("-D connect authentication-data x")
	f.Fuzz(func(t *testing.T, line string) {
		p, err := planOf(strings.Split(line, " ")...)
		if err != nil || strings.Contains(line, "\x00") { // no process gets such an argument
			return
		}
		wire := p.Connect.Append(nil, 0)
		if _, err := packet.NewReader(strings.NewReader(string(wire)), p.Connect.Version).Read(); err != nil {
			t.Error(err)
		}
	})
}

func TestInterruptedRepeatsEndWithAnError(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errInterrupted)
	var errs []error
	for _, err := range repeated(ctx, nil, 2, time.Hour) {
		errs = append(errs, err)
	}
	if !slices.Equal(errs, []error{nil, errInterrupted}) {
		t.Errorf("got %v", errs)
	}
}

func TestLinesStopShortOfOneCutByAnError(t *testing.T) {
	broken := errors.New("broken")
	var lines []string
	var last error
	for line, err := range linesOf(iotest.OneByteReader(io.MultiReader(strings.NewReader("one\n\nhal"), iotest.ErrReader(broken)))) {
		if last = err; err == nil {
			lines = append(lines, string(line))
		}
	}
	if !slices.Equal(lines, []string{"one", ""}) || !errors.Is(last, broken) {
		t.Errorf("got %q, then %v", lines, last)
	}
}
