package mosquitto

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestUntidyFilesReadLikeCleanOnes(t *testing.T) {
	const clean = "listener 1883 127.0.0.1\n# a comment\npassword_file p\nconnection b\naddress h\ntopic # both 1 L/ R/\nusername u\npassword p\n"
	result, err := importText(t, clean)
	must(t, err)
	want := load(t, result.YAML)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean,
		"UTF-16":           utf16,
		"blank lines":      strings.ReplaceAll(clean, "\n", "\n\n \t\n"),
		"tabs":             strings.ReplaceAll(clean, " ", "\t"),
		"aligned":          strings.ReplaceAll(clean, " ", " \t  "),
		"indented":         strings.ReplaceAll(clean, "\n", "\n\t "),
		"trailing spaces":  strings.ReplaceAll(clean, "\n", " \t\n"),
		"no final newline": strings.TrimSpace(clean),
		"Latin-1 comment":  "# caf\xe9\n" + clean,
	} {
		t.Run(name, func(t *testing.T) {
			result, err := importText(t, text)
			must(t, err)
			if !reflect.DeepEqual(load(t, result.YAML), want) {
				t.Errorf("got:\n%s", result.YAML)
			}
		})
	}
}

func TestIncludes(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"m.conf":         "listener 1\ninclude_dir d\nprotocol websockets",
		"d/b.conf":       "listener 5",
		"d/B.conf":       "listener 4",
		"d/a.conf":       "listener 3\ninclude_dir d",
		"d/0.conf":       "tls_version tlsv1.3\nlistener 2",
		"d/.conf":        "not read",
		"d/c.conf.dpkg":  "not read",
		"d/below/e.conf": "not read",
	} {
		write(t, name, text)
	}
	want := "ws:1 tcp:2 tcp:3 tcp:4 tcp:5 "
	if entries, _ := os.ReadDir("d"); len(entries) < 7 { // a file system that ignores case
		write(t, "d/b.conf", "listener 4\nlistener 5")
	}
	result, err := Import("m.conf")
	must(t, err)
	got := ""
	for _, l := range load(t, result.YAML).Listeners {
		got += l.Protocol + l.Address + " "
	}
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if len(result.Notes) != 2 || result.Notes[0].place() != "d/0.conf:1" || result.Notes[1].place() != "d/a.conf:2" {
		t.Errorf("got the notes %v", result.Notes)
	}

	write(t, "d/c.conf", "\nlistener x")
	if _, err := Import("m.conf"); !strings.HasPrefix(fmt.Sprint(err), "d/c.conf:2: ") {
		t.Errorf("got %v", err)
	}
	must(t, os.Rename("d/below", "d/below.conf"))
	if _, err := Import("m.conf"); !strings.Contains(fmt.Sprint(err), "d/below.conf is not a regular file") {
		t.Errorf("got %v", err)
	}
}

func TestBounds(t *testing.T) {
	for want, files := range map[string][2]string{
		"more than 4 MiB":        {strings.Repeat("include_dir d\n", 5), strings.Repeat("#", 1<<20)},
		"more than 1000 files":   {strings.Repeat("include_dir d\n", maxFiles), ""},
		"more than 5000 options": {"include_dir d", strings.Repeat("log_type all\n", maxLines+1)},
		"over 1 MiB":             {"include_dir d", "connection b\naddress h\n" + strings.Repeat("topic "+strings.Repeat("t", 60000)+"\n", 20)},
	} {
		t.Run(want, func(t *testing.T) {
			t.Chdir(t.TempDir())
			write(t, "m.conf", files[0])
			write(t, "d/a.conf", files[1])
			if _, err := Import("m.conf"); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}
