//go:build !linux

package peer

import "net"

func direct(conn net.Conn) net.Conn { return conn }
