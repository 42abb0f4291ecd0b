//go:build !unix

package auth

import (
	"io/fs"
	"os"
)

func inherit(*os.File, fs.FileInfo) error { return nil }
