package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// SetPassword gives a user a hash in a password file, which it creates if need be.
func SetPassword(path, user, hash string) error {
	if err := CheckUser(user); err != nil {
		return err
	}
	return rewrite(path, func(text string) (string, error) {
		entry := user + ":" + hash + "\n"
		text, found := replaceEntry(text, user, entry)
		if !found {
			text += entry
		}
		return text, nil
	})
}

// DeleteUser removes a user from a password file.
func DeleteUser(path, user string) error {
	return rewrite(path, func(text string) (string, error) {
		text, found := replaceEntry(text, user, "")
		if !found {
			return "", fmt.Errorf("%s has no user %.80q; check the file and the name", path, user)
		}
		return text, nil
	})
}

// replaceEntry puts entry in place of a user's lines. It keeps the others, in the
// plain form that Mosquitto too can read.
func replaceEntry(text, user, entry string) (edited string, found bool) {
	var out strings.Builder
	for line := range strings.Lines(text) {
		line = textfile.TrimLine(line)
		if name, _, ok := cutEntry(line); !ok || name != user || line[0] == '#' {
			out.WriteString(line + "\n")
		} else if !found {
			found = true
			out.WriteString(entry)
		}
	}
	return out.String(), found
}

// rewrite replaces a password file in one step, and only with one that a broker
// would load. The draft is also a lock, so that edits at the same time all count.
func rewrite(path string, edit func(text string) (string, error)) (err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	draft, err := createDraft(path + ".lock")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			draft.Close()
			_ = os.Remove(draft.Name()) // if it stays, the next edit says so
		}
	}()
	var text string
	if old, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return textfile.Unreadable(path, err)
		}
		if !old.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file; name a password file", path)
		}
		if text, err = textfile.ReadFile(path, maxFileSize); err != nil {
			return err
		}
		if err := inherit(draft, old); err != nil {
			return fmt.Errorf("cannot keep the owner of %s: %w; run this as that owner, or as root", path, err)
		}
	}
	if text, err = edit(text); err != nil {
		return err
	}
	if _, err := parsePasswords(path, text); err != nil {
		return err
	}
	return publish(draft, path, text)
}

// lockPatience is how long an edit waits for others.
const lockPatience = 10 * time.Second

func createDraft(path string) (*os.File, error) {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		draft, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		switch {
		case err == nil:
			return draft, nil
		case !errors.Is(err, fs.ErrExist):
			return nil, fmt.Errorf("%w; check that the directory exists, and that this user may write to it", err)
		case time.Since(began) > lockPatience:
			return nil, fmt.Errorf("%s exists; remove it if no other holdfast passwd is running", path)
		}
	}
}

func publish(draft *os.File, path, text string) error {
	_, err := draft.WriteString(text)
	if err == nil {
		err = draft.Sync()
	}
	if err == nil {
		err = draft.Close()
	}
	if err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w", path, err)
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every system can, and the edit has been made
		dir.Close()
	}
	return nil
}
