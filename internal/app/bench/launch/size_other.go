//go:build !unix

package launch

import "io/fs"

func allocated(info fs.FileInfo) int64 { return info.Size() }
