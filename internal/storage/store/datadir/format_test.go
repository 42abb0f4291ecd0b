package datadir

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzParseFormat(f *testing.F) {
	f.Add("holdfast data format 1\r\n")
	f.Add("holdfast data format -1")
	f.Fuzz(func(t *testing.T, text string) {
		if v := parseFormat(text); v != 0 && (!strings.Contains(text, formatPrefix) || !strings.Contains(text, fmt.Sprint(v))) {
			t.Errorf("read version %d from %q", v, text)
		}
	})
}
