package admin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func TestTokenFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	path := filepath.Join(dir, TokenFile)
	token, err := LoadToken(vfs.Default, dir)
	if err != nil || len(token) < 26 {
		t.Fatalf("%q, %v", token, err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}
	if other, _ := LoadToken(vfs.Default, t.TempDir()); other == token {
		t.Error("two directories have the same token")
	}
	for text, want := range map[string]string{"mine": "mine", "\ufeffmine\r\n": "mine", "": "", "open sesame": ""} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := LoadToken(vfs.Default, dir)
		if got != want || (err != nil) != (want == "") || err != nil && strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}

// Each operation fails in turn. A token that was returned survives a power cut,
// and no failure stands in the way of the next start.
func TestTokenSurvivesFaults(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		mem, ops := vfs.NewCrashableMem(), 0
		token, err := LoadToken(errorfs.Wrap(mem, errorfs.InjectorFunc(func(errorfs.Op) error {
			if ops++; ops == n+1 {
				return errorfs.ErrInjected
			}
			return nil
		})), "data")
		reached = ops > n
		for _, fs := range []vfs.FS{mem.CrashClone(vfs.CrashCloneCfg{}), mem} {
			if again, nextErr := LoadToken(fs, "data"); nextErr != nil || err == nil && again != token {
				t.Errorf("failing operation %d: %q, %v; then %q, %v", n, token, err, again, nextErr)
			}
		}
	}
}
