package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

var moduleRoot = sync.OnceValues(func() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	// go test reuses a result until a file that the test looked at changes.
	for _, sources := range []string{"cmd", "internal", "go.mod"} {
		err := filepath.WalkDir(filepath.Join(root, sources), func(string, fs.DirEntry, error) error { return nil })
		if err != nil {
			return "", err
		}
	}
	return root, nil
})

// build makes the broker as it ships: without the race detector, whose shadow
// memory would swamp what the tests measure.
func build(dir string, flags ...string) (path string, err error) {
	path = filepath.Join(dir, "holdfast")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-race=false", "-buildvcs=false", "-ldflags=-w", "-o", path}, flags, []string{"./cmd/holdfast"})...)
	if cmd.Dir, err = moduleRoot(); err != nil {
		return "", err
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the broker: %w\n%s", err, out)
	}
	return path, nil
}

// binaryVariable hands a broker that is built to a test that runs itself again.
const binaryVariable = "RIG_BINARY"

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(binaryVariable); path != "" {
		return path, nil
	}
	return buildOnce(buildDir)
})

// buildOnce spares all packages but the first the cost of linking. It starts from a copy of the
// last build, which the go command replaces only if that is out of date.
func buildOnce(dir string) (path string, err error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	kept := filepath.Join(root, ".tools", "holdfast-under-test")
	// A process of its own copies it: a file that this one had open for writing would be
	// inherited by any child that is starting, and could not be run meanwhile.
	_ = exec.Command("cp", kept, filepath.Join(dir, "holdfast")).Run() // there may be none yet
	path, err = build(dir)
	if err != nil {
		return "", err
	}
	// Other packages may be copying it, so it changes in one step.
	const keep = `cmp -s "$1" "$2" || { mkdir -p "${2%/*}" && cp "$1" "$2.$$" && mv "$2.$$" "$2"; }`
	_ = exec.Command("sh", "-c", keep, "sh", path, kept).Run() // if that fails, the next one links again
	return path, nil
}

// Binary returns the path of the broker.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Must(t, err)
	return path
}

// An Edit replaces some text that a source file has once. With no Old, it adds a file.
type Edit struct{ File, Old, New string }

// Variant returns the path of a broker built from edited sources, with one edit to a
// file. The files themselves are left as they are.
func Variant(t testing.TB, edits ...Edit) string {
	t.Helper()
	root, err := moduleRoot()
	Must(t, err)
	dir, replace := t.TempDir(), map[string]string{}
	for i, e := range edits {
		original, edited := filepath.Join(root, e.File), filepath.Join(dir, strconv.Itoa(i))
		text, err := os.ReadFile(original)
		if e.Old != "" || !errors.Is(err, fs.ErrNotExist) {
			Must(t, err)
		}
		if n := strings.Count(string(text), e.Old); n != 1 {
			t.Fatalf("%s has %q %d times, and the test needs it once", e.File, e.Old, n)
		}
		Must(t, os.WriteFile(edited, []byte(strings.Replace(string(text), e.Old, e.New, 1)), 0o600))
		replace[original] = edited
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	Must(t, err)
	Must(t, os.WriteFile(filepath.Join(dir, "overlay"), overlay, 0o600))
	path, err := build(dir, "-overlay", filepath.Join(dir, "overlay"))
	Must(t, err)
	return path
}
