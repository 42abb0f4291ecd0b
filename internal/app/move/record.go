package move

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

const (
	recordName   = "store.json"
	recordFormat = 1
	maxRecord    = 64 << 10
)

// record is what a data directory remembers of where its broker's store is. A broker that
// has only ever stored in the directory has none. It is replaced whole, so writing it is
// the step that makes a move take effect.
type record struct {
	Format int `json:"format"`

	// Redis is the place of the store, unless that is the directory. ID names the store,
	// and Op is an operation that Redis must still have.
	Redis Place  `json:"redis,omitempty"`
	ID    string `json:"id,omitempty"`
	Op    uint64 `json:"op,omitempty"`
	// MovedFrom is the last Redis that was left, which persistence.move_from may still name.
	MovedFrom Place `json:"moved_from,omitempty"`

	// A change through the API leaves these for the next start: how to reach Redis, and the
	// places that may be used although that leaves the store behind.
	URI      string  `json:"uri,omitempty"`
	Accepted []Place `json:"accepted,omitempty"`

	// Copy is the id of a copy that was begun in Redis, and has not taken effect.
	Copy string `json:"copy,omitempty"`

	// These steps remain of a move that has taken effect, in this order: to put the
	// directory's store under this name; to put the one that was received in its place; and
	// to erase the keys of MovedFrom, if they still have this owner.
	Retire string `json:"retire,omitempty"`
	Admit  bool   `json:"admit,omitempty"`
	Erase  string `json:"erase,omitempty"`
}

func readRecord(fs vfs.FS, path string) (record, error) {
	f, err := fs.Open(path)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return record{}, nil
	}
	if err != nil {
		return record{}, fmt.Errorf("cannot read where the store is: %w: give this user access to that file", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxRecord))
	if err != nil {
		return record{}, fmt.Errorf("cannot read where the store is: %w: check the disk", err)
	}
	return parseRecord(path, text)
}

// parseRecord quotes nothing in its errors, as the text may hold a password.
func parseRecord(path string, text []byte) (record, error) {
	var r record
	err := json.Unmarshal(text, &r)
	switch {
	case r.Format > recordFormat:
		return record{}, fmt.Errorf("%q has format version %d and this holdfast reads up to version %d: run a newer holdfast", path, r.Format, recordFormat)
	case err != nil || r.Format < 1 || r.Retire != "" && !filepath.IsLocal(r.Retire):
		return record{}, fmt.Errorf("%q, which says where the store is, is damaged: check that the settings name the right place, and delete it", path)
	}
	return r, nil
}

func writeRecord(fs vfs.FS, dataDir string, r record) error {
	r.Format = recordFormat
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := datadir.WritePrivate(fs, dataDir, recordName, string(text)+"\n"); err != nil {
		return fmt.Errorf("cannot note where the store is: %w: make the data directory writable", err)
	}
	return nil
}
