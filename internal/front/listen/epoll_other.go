//go:build !linux

package listen

import (
	"errors"
	"net"
)

// HasEpoll reports whether this system has the epoll driver.
const HasEpoll = false

type loops struct{}

func startLoops(*Server) (*loops, error)         { return nil, errors.ErrUnsupported }
func (*loops) adopt(*net.TCPConn, arrival) error { return errors.ErrUnsupported }
func (*loops) stop()                             {}
