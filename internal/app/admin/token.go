package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/datadir"
)

// TokenFile is the name of the generated token's file in the data directory.
const TokenFile = "admin.token"

// LoadToken returns the token in dataDir. If there is none it first writes a
// random one, durably and for its owner's eyes only, creating dataDir if need be.
func LoadToken(fs vfs.FS, dataDir string) (string, error) {
	if dataDir == "" {
		return "", errors.New("there is nowhere to keep the admin token: set data_dir or admin.token")
	}
	token, err := ReadToken(fs, dataDir)
	if errors.Is(err, os.ErrNotExist) {
		token = rand.Text()
		err = datadir.WritePrivate(fs, dataDir, TokenFile, token+"\n")
	}
	if err != nil {
		return "", fmt.Errorf("cannot keep the admin token: %w: make the data directory writable and delete its %s, or set admin.token", err, TokenFile)
	}
	return token, nil
}

// ReadToken returns the token in dataDir, and changes nothing.
func ReadToken(fs vfs.FS, dataDir string) (string, error) {
	path := fs.PathJoin(dataDir, TokenFile)
	f, err := fs.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := textfile.Read(f, 4<<10)
	if err != nil && !errors.Is(err, textfile.ErrTooLarge) {
		return "", err
	}
	token := strings.TrimSpace(text)
	if !config.ValidToken(token) {
		return "", fmt.Errorf("%q does not hold a token", path)
	}
	return token, nil
}
