package auth

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

func TestUntidyFilesReadLikeCleanOnes(t *testing.T) {
	utf16 := func(text string) string {
		text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		must(t, err)
		return text
	}
	read := func(change func(string) string) *policy {
		p, err := loadPolicy(config.Auth{PasswordFile: file(t, change(sample(t, "passwords"))), ACLFile: file(t, change(sample(t, "acl")))})
		must(t, err)
		return p
	}
	clean := read(strings.Clone)
	for name, change := range map[string]func(string) string{
		"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
		"byte-order mark":  func(text string) string { return "\ufeff" + text },
		"UTF-16":           utf16,
		"blank lines":      strings.NewReplacer("\n", "\n\n \t\n").Replace,
		"trailing spaces":  strings.NewReplacer("\n", " \t \n").Replace,
		"indented":         strings.NewReplacer("\n", "\n\t ").Replace,
		"tabs":             strings.NewReplacer("topic ", "topic\t", "read ", "read\t\t", "user ", "user \t", ":", "\t: ").Replace,
		"no final newline": strings.TrimSpace,
		"Latin-1 comment":  func(text string) string { return "# caf\xe9\n" + text },
	} {
		if p := read(change); !reflect.DeepEqual(p.acl, clean.acl) || !reflect.DeepEqual(p.passwords, clean.passwords) {
			t.Errorf("%s: read differently", name)
		}
	}
}

// Files that each have a byte-order mark, joined with cat, have one at the start of a line.
func TestAMarkInsideAFileIsNamed(t *testing.T) {
	const why = "an invisible character"
	blamed(t, parseACL, "# one\n", map[string]string{"\ufeffuser a": why, "\ufeff# two": why, "\ufeff": why})
	blamed(t, parsePasswords, "# one\n", map[string]string{"\ufeffa:hunter2": why, "\ufeff# two": why, "\ufeff": why})
}

// blamed checks that a parser refuses each line, as the third of a file.
func blamed[T any](t *testing.T, parse func(path, text string) (T, error), first string, lines map[string]string) {
	t.Helper()
	for line, why := range lines {
		_, err := parse("file", first+"\r\n"+line+"\n")
		if err == nil || !strings.HasPrefix(err.Error(), "file:3: ") || !strings.Contains(err.Error(), why) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want line 3 and %q", line, err, why)
		}
	}
}
