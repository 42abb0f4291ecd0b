//go:build !linux

package broker

import "errors"

func dataLimit() (uint64, error) { return 0, errors.ErrUnsupported }
