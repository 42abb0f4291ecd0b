package launch

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os/exec"
	"time"
)

// Redis runs the redis-server on PATH, with no snapshots and any further
// arguments, and waits until it answers. It is stopped like a broker.
func Redis(ctx context.Context, args ...string) (*Broker, error) {
	return run(ctx, func(dir, address string) ([]string, error) {
		binary, err := exec.LookPath("redis-server")
		if err != nil {
			return nil, errors.New("redis-server is not on PATH; install it from Debian or conda-forge")
		}
		host, port, err := net.SplitHostPort(address)
		return append([]string{binary, "--bind", host, "--port", port, "--dir", dir, "--save", ""}, args...), err
	}, answersRedis)
}

func answersRedis(address string) bool {
	c, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		return false
	}
	defer c.Close()
	if err = c.SetDeadline(time.Now().Add(time.Second)); err == nil {
		_, err = c.Write([]byte("PING\r\n"))
	}
	if err != nil {
		return false
	}
	reply, _ := bufio.NewReader(c).ReadString('\n')
	return reply == "+PONG\r\n"
}
